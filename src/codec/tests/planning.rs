use super::*;
use crate::time::{Hop, Reach};
use std::collections::BTreeSet;

fn planner(memory: Memory, least: usize) -> Planner {
    let geometry = Geometry {
        lengths: Lengths::between(least, 256, 1),
        hop: Hop::whole(4096),
        extra_frames: 0,
        memory,
        limiter_reach: Some(576),
    };
    Planner::new(geometry, 256, None)
}

fn widths(planner: &Planner, length: usize) -> Vec<usize> {
    let windows = planner.windows(length).unwrap();
    windows.iter().map(|window| window.span.len()).collect()
}

/// Windows of one width, as few and as narrow as will do, are the cheapest that there are.
#[test]
fn long_signals_take_few_shapes_and_little_more_than_the_fewest_latents() {
    for (past, future, period) in [(1, 1, 2), (7, 7, 2), (13, 13, 2), (12, 13, 1)] {
        let planner = planner(
            Memory::Bounded(Reach {
                past,
                future,
                period,
            }),
            1,
        );
        let (overlap, mut shapes, mut ratios) =
            (planner.margins.overlap(), BTreeSet::new(), Vec::new());
        for length in 257..=4096 {
            let widths = widths(&planner, length);
            let fewest = length + overlap * ((length - overlap).div_ceil(256 - overlap) - 1);
            ratios.push(widths.iter().sum::<usize>() as f64 / fewest as f64);
            shapes.extend(widths);
        }
        assert!(
            shapes.is_subset(&[64, 128, 192, 255, 256].into()),
            "{shapes:?}"
        );
        assert!(ratios.iter().sum::<f64>() < 1.03 * ratios.len() as f64);
    }
}

#[test]
fn a_model_with_state_takes_every_latent_once_in_few_shapes() {
    for least in [1, 7] {
        let (planner, mut shapes) = (planner(Memory::State, least), BTreeSet::new());
        for length in 257..1500 {
            let widths = widths(&planner, length);
            assert_eq!(widths.iter().sum::<usize>(), length);
            shapes.extend(widths);
        }
        assert!(shapes.len() <= 9 * least, "{shapes:?}");
    }
}

#[test]
fn at_a_tight_length_the_windows_overlap_by_no_more_than_they_must() {
    let planner = planner(
        Memory::Bounded(Reach {
            past: 9,
            future: 4,
            period: 2,
        }),
        1,
    );
    let [shortest, stride] = planner.tight_lengths();
    let windows = planner.windows(shortest + 2 * stride).unwrap();
    let overlaps = windows
        .windows(2)
        .map(|pair| pair[0].span.end - pair[1].span.start);
    assert!(overlaps.eq([planner.margins.overlap(); 3]));
}
