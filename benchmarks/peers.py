"""The plain scripts that front ends and SVMs are timed against. Each imports only what it needs."""

import numpy as np


def cepstra(samples, first, end):
    """With mean subtraction and RASTA."""
    import python_speech_features as psf
    from scipy.signal import lfilter

    raw = psf.mfcc(samples, 8000, 0.02, 0.01, end, 26, 256, 300, 3300, appendEnergy=False, winfunc=np.hamming)[
        :, first:
    ]
    return lfilter([0.2, 0.1, 0, -0.1, -0.2], [1, -0.98], raw - raw.mean(axis=0), axis=0)


def mfcc_frames(samples):
    import python_speech_features as psf

    statics = cepstra(samples, 1, 20)
    return np.hstack([statics, psf.delta(statics, 2)])


def sdc_frames(samples, with_statics=False, d=2, p=3, k=7):
    statics = cepstra(samples, 0, 7)
    padded = np.pad(statics, ((d, (k - 1) * p + d), (0, 0)), "edge")
    deltas = padded[2 * d :] - padded[: -2 * d]
    return np.hstack([statics] * with_statics + [deltas[i * p : i * p + len(statics)] for i in range(k)])


def glds_vector(samples, kept=None, dtype=np.float64, front_end=mfcc_frames):
    """`kept` stands in for a voice detector, so that both sides expand the same number of frames."""
    from sklearn.preprocessing import PolynomialFeatures

    return PolynomialFeatures(3).fit_transform(front_end(samples)[:kept].astype(dtype)).mean(axis=0)


def fit_target(kernel, products, own):
    """Put a target in the first row and column of the background's kernel matrix, and train."""
    from sklearn.svm import SVC

    kernel[0, 1:] = kernel[1:, 0] = products
    kernel[0, 0] = own
    return SVC(kernel="precomputed", C=10).fit(kernel, np.r_[1.0, -np.ones(len(products))])


def svm_scores(background, models, tests, listed):
    """scikit-learn as usually called, but with one kernel buffer for all models and only listed trials scored."""
    background, models, tests = (vectors.astype(np.float64) for vectors in (background, models, tests))
    kernel = np.pad(background @ background.T, (1, 0))
    test_kernel, scores = tests @ background.T, []
    for model, products, chosen in zip(models, models @ background.T, listed, strict=True):
        fitted = fit_target(kernel, products, model @ model)
        scores.append(fitted.decision_function(np.column_stack([tests[chosen] @ model, test_kernel[chosen]])))
    return np.concatenate(scores)
