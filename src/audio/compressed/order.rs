//! From the codecs' orders of channels to WAV's.

/// For each of WAV's channels, its place in the order that Vorbis and Opus share.
pub fn wav_order(channels: usize) -> Vec<usize> {
    match channels {
        3 => vec![0, 2, 1],
        5 => vec![0, 2, 1, 3, 4],
        6 => vec![0, 2, 1, 5, 3, 4],
        7 => vec![0, 2, 1, 6, 5, 3, 4],
        8 => vec![0, 2, 1, 7, 5, 6, 3, 4],
        _ => (0..channels).collect(),
    }
}

/// `symphonia` puts ALAC's surround pair last. As in 5.1 and in ffmpeg, it follows the subwoofer.
pub fn move_alac_surrounds(audio: &mut [f32], channels: usize) {
    if channels > 6 {
        audio
            .chunks_mut(channels)
            .for_each(|frame| frame[4..].rotate_right(2));
    }
}
