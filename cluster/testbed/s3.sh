#!/usr/bin/env bash
# An S3 server on loopback with the bucket "evalframe", to try a store on S3. Its credentials are no secret.
#
#   eval "$(cluster/testbed/s3.sh start DIR [moto|seaweedfs])"     # also sets the AWS variables
#   evalframe run experiment.toml --store s3://evalframe/store
#   cluster/testbed/s3.sh stop DIR
#
# It needs Python with boto3, and moto_server (pip install "moto[s3]" flask flask-cors) or weed (conda-forge's seaweedfs).
set -euo pipefail

usage="usage: $0 start DIR [moto|seaweedfs] | stop DIR"
action=${1:?$usage} folder=${2:?$usage} server=${3:-moto}

# The start time tells the server from a later process with the same pid.
identity() { ps -o pid=,lstart= -p "$1"; }
running() {
  [ -s "$folder/server" ] && read -r pid _ <"$folder/server" && [ "$(identity "$pid")" = "$(cat "$folder/server")" ] &&
    [[ $(ps -o stat= -p "$pid") != Z* ]]
}

stop() {
  if running; then kill "$pid"; fi
  for _ in $(seq 150); do running && sleep 0.2 || break; done
  if running; then kill -9 "$pid"; fi
  rm -f "$folder/server"
}

start() {
  mkdir -p "$folder"
  folder=$(cd "$folder" && pwd)
  if running; then echo "A server already runs in $folder." >&2 && exit 1; fi
  read -ra ports < <(python3 -c '
import socket
sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(8)]
print(*(one.getsockname()[1] for one in sockets))')
  settings=(
    "AWS_ENDPOINT_URL=http://127.0.0.1:${ports[0]}" AWS_ACCESS_KEY_ID=testing-key AWS_SECRET_ACCESS_KEY=testing-secret
    AWS_DEFAULT_REGION=us-east-1 AWS_EC2_METADATA_DISABLED=true
  )
  reset="unset AWS_PROFILE AWS_SESSION_TOKEN AWS_ENDPOINT_URL_S3 AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"
  $reset
  export "${settings[@]}"
  case $server in
    moto) command=(moto_server -H 127.0.0.1 -p "${ports[0]}") ;;
    seaweedfs)
      command=(
        weed server -dir="$folder" -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false
        -master.volumeSizeLimitMB=64 -volume.max=1000 -volume.preStopSeconds=0
        -s3 -s3.ip.bind=127.0.0.1 -s3.port="${ports[0]}" -s3.port.grpc="${ports[1]}" -s3.port.iceberg=0
        -master.port="${ports[2]}" -master.port.grpc="${ports[3]}" -volume.port="${ports[4]}"
        -volume.port.grpc="${ports[5]}" -filer.port="${ports[6]}" -filer.port.grpc="${ports[7]}"
      ) ;;
    *) echo "$usage" >&2 && exit 2 ;;
  esac
  "${command[@]}" >"$folder/log" 2>&1 </dev/null &
  identity $! >"$folder/server" || true
  for _ in $(seq 60); do
    running || break
    if AWS_MAX_ATTEMPTS=1 python3 2>"$folder/client.log" -c '
import boto3
s3 = boto3.client("s3")
if "evalframe" not in [one["Name"] for one in s3.list_buckets()["Buckets"]]:
    s3.create_bucket(Bucket="evalframe")
s3.put_object(Bucket="evalframe", Key="ready", Body=b"yes")'; then
      echo "$reset; export ${settings[*]}"
      return
    fi
    sleep 1
  done
  stop
  echo "The server did not start. See $folder/log and $folder/client.log." >&2
  exit 1
}

case $action in
  start | stop) $action ;;
  *) echo "$usage" >&2 && exit 2 ;;
esac
