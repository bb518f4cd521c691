const ENOUGH_SECONDS = 2; // of each recording, before an answer is taken
const RETRY_MS = 1000;
const PATIENCE_MS = 10000;
const LETTERS = ["A", "B"];
const ANSWERS = { same: "Same", different: "Different" };

const $ = (id) => document.getElementById(id);
const player = $("player"); // one for both recordings: a phone lets an element go on to B only if a tap started it
const pairs = (count) => `${count} pair${count === 1 ? "" : "s"}`;

let state = null; // the server's last word
let screen = "welcome";
let heard = [false, false];
let playing = null;
let goesOn = false;
let busy = false;

// A browser may forbid storage, and the test still has to work.
function stored(storage, name, value) {
  try {
    const key = `${location.pathname} ${name}`;
    if (value === undefined) return JSON.parse(window[storage].getItem(key));
    if (value === null) window[storage].removeItem(key);
    else window[storage].setItem(key, JSON.stringify(value));
  } catch {}
  return null;
}

// Screen readers speak a live text whenever it is set, even to the same words.
function write(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

function tell(status, problem = "") {
  write($("status"), status);
  write($("problem"), problem);
}

function draw() {
  for (const id of ["welcome", "returning", "pair", "end"]) $(id).hidden = id !== screen;
  const inside = screen === "pair" || screen === "end";
  $("who").hidden = document.querySelector("footer").hidden = !inside;
  if (!state) return;
  for (const id of ["listener", "known"]) write($(id), state.listener);
  write($("count"), `Pair ${state.done + 1} of ${state.total}`);
  write($("so-far"), `${state.done} of ${pairs(state.total)}`);
  write($("total"), pairs(state.total));
  Object.assign($("progress"), { max: state.total, value: state.done });
  LETTERS.forEach((letter, clip) => {
    const button = $(`clip${clip}`);
    const sounds = playing === clip;
    button.classList.toggle("playing", sounds);
    write(button.querySelector(".verb"), `${sounds ? "Stop" : "Play"} ${letter}`);
    const doing = player.currentTime ? "Playing…" : "Loading…";
    write(button.querySelector("small"), heard[clip] ? "✓ Heard" : sounds ? doing : "Not heard yet");
    button.querySelector("progress").value = (sounds && player.currentTime / player.duration) || 0;
  });
  const unheard = LETTERS.filter((_, clip) => !heard[clip]);
  const due = unheard.length ? `Listen to ${unheard.join(" and ")} first.` : "Answer when you are ready.";
  write($("hint"), busy && $("problem").textContent ? "Please wait for the server." : due);
  // Not `disabled`, which would throw the keyboard's focus off the button.
  for (const id in ANSWERS) $(id).setAttribute("aria-disabled", busy || unheard.length > 0);
  $("undo").setAttribute("aria-disabled", busy);
  $("undo").hidden = !state.last;
}

function show(name) {
  const moved = name !== screen;
  screen = name;
  draw();
  if (name === "welcome") $("name").focus();
  else if (moved || !document.activeElement.offsetParent) $(name).querySelector("h2").focus();
}

function enter(next) {
  if (next.turn !== state?.turn) {
    stop();
    heard = [next.heard, next.heard];
  }
  state = next;
  stored("sessionStorage", "listener", state.listener);
  show(state.turn ? "pair" : "end");
}

function stop() {
  playing = null;
  player.pause();
  draw();
}

function play(clip, thenNext = false) {
  playing = clip;
  goesOn = thenNext;
  if (!busy) tell($("status").textContent);
  player.src = `audio/${state.turn}/${clip}`;
  player.play().catch((error) => error.name === "NotAllowedError" && stop());
  draw();
}

player.ontimeupdate = () => {
  if (playing !== null && player.currentTime >= ENOUGH_SECONDS) heard[playing] = true;
  draw();
};
player.onended = () => {
  if (playing === null) return;
  heard[playing] = true;
  if (goesOn) play(1);
  else stop();
};
player.onerror = async () => {
  if (playing === null) return;
  const [letter, turn] = [LETTERS[playing], state.turn];
  stop();
  // The server may be away, or may have restarted with other pairs.
  const next = await send("state", { listener: state.listener });
  if (!next) return;
  enter(next);
  if (next.turn !== turn) tell("The test has changed. Here is your next pair.");
  else tell("", `Recording ${letter} could not be played. Try again, and tell whoever runs the test if it still fails.`);
};

// Tries until the server replies, which is safe because a repeated request changes nothing. Null if it refuses.
async function send(action, body) {
  if (busy) return null;
  busy = true;
  draw();
  const kept = action === "answer" ? ` Your answer “${ANSWERS[body.answer]}” is kept, and will be sent.` : "";
  try {
    for (;;) {
      let problem = "No connection to the server.";
      try {
        const response = await fetch(action, {
          method: "POST",
          headers: { "Content-Type": "application/json" },
          body: JSON.stringify(body),
          signal: AbortSignal.timeout?.(PATIENCE_MS),
        });
        if (response.status < 500) {
          tell("", response.ok ? "" : await response.text());
          return response.ok ? await response.json() : null;
        }
        if (response.status === 500) problem = await response.text();
      } catch {}
      tell("", `${problem}${kept} Trying again…`);
      draw();
      await new Promise((resume) => setTimeout(resume, RETRY_MS));
    }
  } finally {
    busy = false;
    draw();
  }
}

// The answer is stored until the server has it, so it outlasts a reload or a closed tab.
async function deliver(body) {
  stored("localStorage", "unsent", body);
  const next = await send("answer", body);
  stored("localStorage", "unsent", null);
  return next;
}

async function answer(choice) {
  if (busy) return;
  // With nothing heard it is the second half of a double click, and "not saved" would seem to deny the first.
  if (!heard.some(Boolean) && playing === null && state.done) return;
  if (!heard.every(Boolean)) return tell("Not saved: listen to both recordings first.");
  stop();
  const number = state.done + 1;
  const next = await deliver({ listener: state.listener, turn: state.turn, answer: choice });
  if (!next) return;
  enter(next);
  if (next.saved) tell(`Saved your answer to pair ${number}: ${ANSWERS[choice]}.`);
  else tell("", "That pair was answered or changed elsewhere, perhaps in another tab, so this answer was not counted.");
}

async function undo() {
  const next = await send("undo", { listener: state.listener, turn: state.last });
  if (!next) return;
  enter(next);
  tell(next.heard ? "Taken back. Answer this pair again." : "Nothing was taken back: another tab has moved on.");
}

function leave() {
  if (busy) return;
  stop();
  stored("sessionStorage", "listener", null);
  $("name").value = "";
  tell("");
  show("welcome");
}

$("welcome").onsubmit = async (event) => {
  event.preventDefault();
  const next = await send("state", { listener: $("name").value });
  if (!next) return;
  stored("localStorage", "name", next.listener);
  if (!next.known) return enter(next);
  // Two people may choose one name, and their answers must not mix.
  state = next;
  heard = [next.heard, next.heard];
  show("returning");
};
$("resume").onclick = () => enter(state);
$("rename").onclick = $("leave").onclick = leave;
$("both").onclick = () => play(0, true);
$("undo").onclick = undo;
for (const clip of [0, 1]) $(`clip${clip}`).onclick = () => (playing === clip ? stop() : play(clip));
for (const id in ANSWERS) $(id).onclick = () => answer(id);

document.onkeydown = (event) => {
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey || !$("shortcuts").checked) return;
  // A keyboard for another script has no Latin letters, so there the key's place counts.
  const key = (/^[ -~]$/.test(event.key) ? event.key : (event.code ?? "").replace("Key", "")).toLowerCase();
  const button = [...document.querySelectorAll("[data-key]")].find((one) => one.dataset.key === key);
  if (!button?.offsetParent) return;
  event.preventDefault();
  button.click();
};

const unsent = stored("localStorage", "unsent");
if (unsent) await deliver(unsent);
const listener = stored("sessionStorage", "listener");
const resumed = listener && (await send("state", { listener }));
$("name").value = stored("localStorage", "name") ?? "";
if (resumed) enter(resumed);
else show("welcome");
