//! The options of an inverse STFT, named as `torch.istft` names them.

use super::define::options;
use crate::passes::adapt::istft::{SpectrumForm, Window};
use anyhow::Context;

options! { it:
OWN {
    /// Add an inverse STFT to a decoder that emits a spectrum.
    "--istft N_FFT,HOP" (number().together()) for [Pipeline.overrides, Transform.graft.overrides; Graft.overrides]
    fn istft(sizes: impl IntoIterator<Item = u32>) {
        let both = <[u32; 2]>::try_from(Vec::from_iter(sizes)).ok();
        let istft = it.istft.get_or_insert_default();
        [istft.n_fft, istft.hop_length] = both.context("expected two numbers, such as 1024,256")?;
    }

    /// The parts that the spectrum comes in, where the graph does not show that.
    "--istft-form FORM"
    (one_of(&[
        ("magnitude-phase", SpectrumForm::MagnitudePhase, "The phase is in radians"),
        ("log-magnitude-phase", SpectrumForm::LogMagnitudePhase, "The same with the magnitude's natural logarithm"),
        ("magnitude-cos-sin", SpectrumForm::MagnitudeCosSin, "The magnitude, and the cosine and sine of the phase"),
        ("real-imag", SpectrumForm::RealImag, "Real and imaginary parts"),
    ]))
    for [Pipeline.overrides, Transform.graft.overrides; Graft.overrides]
    fn istft_form(form: SpectrumForm) { it.istft.get_or_insert_default().form = Some(form) }

    /// The window of the inverse STFT [default: hann].
    "--istft-window WINDOW"
    (one_of(&[
        ("hann", Window::Hann, "torch.hann_window"),
        ("hamming", Window::Hamming, "torch.hamming_window"),
        ("blackman", Window::Blackman, "torch.blackman_window"),
        ("rectangular", Window::Rectangular, "All ones, as when torch.istft is given no window"),
    ]))
    for [Pipeline.overrides, Transform.graft.overrides; Graft.overrides]
    fn istft_window(window: Window) { it.istft.get_or_insert_default().window = window }

    /// The length of that window [default: N_FFT].
    "--istft-win-length N" (number()) for [Pipeline.overrides, Transform.graft.overrides; Graft.overrides]
    fn istft_win_length(length: u32) { it.istft.get_or_insert_default().win_length = Some(length) }

    /// Cut half a frame from each end of the audio, as center=True does. This is the default.
    "--istft-center" (switch()) for [Pipeline.overrides, Transform.graft.overrides; Graft.overrides]
    fn istft_center(on: bool) { it.istft.get_or_insert_default().center = Some(on) }

    /// Cut nothing, as with center=False.
    "--no-istft-center" (switch()) for [Pipeline.overrides, Transform.graft.overrides; Graft.overrides]
    fn no_istft_center(on: bool) { if on { it.istft.get_or_insert_default().center = Some(false) } }

    /// Cut so much that each frame gives one hop, as Vocos does with padding="same".
    "--istft-same" (switch()) for [Pipeline.overrides, Transform.graft.overrides; Graft.overrides]
    fn istft_same(on: bool) { if on { it.istft.get_or_insert_default().same = true } }

    /// The spectrum is that of an STFT with normalized=True.
    "--istft-normalized" (switch()) for [Pipeline.overrides, Transform.graft.overrides; Graft.overrides]
    fn istft_normalized(on: bool) { if on { it.istft.get_or_insert_default().normalized = true } }
}
}
