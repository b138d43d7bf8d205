//! Dividing items among bins so that the heaviest bin is as light as can be found. The most costly items are placed
//! first, and then pairs of bins trade items.
//!
//! Only whole numbers are used, and ties go by position, so that every machine gets the same answer.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

/// How many items from each of two bins are tried, in every combination, for a trade.
const TRADED: usize = 6;
/// How many pairs of bins are tried in all. This limit bounds the running time.
const MOST_TRADES: usize = 2000;

/// The bin of each item in `costs`, from 0 to `bins - 1`.
pub fn balance(costs: &[u64], bins: usize) -> Vec<usize> {
    let mut members = longest_first(costs, bins.max(1));
    improve(costs, &mut members);
    let mut bin_of = vec![0; costs.len()];
    for (bin, items) in members.iter().enumerate() {
        items.iter().for_each(|&item| bin_of[item] = bin);
    }
    bin_of
}

/// A lower bound on the heaviest bin of any division: the mean load, or the largest single cost.
pub fn bound(costs: &[u64], bins: usize) -> u64 {
    let mean = costs.iter().sum::<u64>().div_ceil(bins.max(1) as u64);
    costs.iter().copied().fold(mean, u64::max)
}

/// The items of each bin, when each item in turn, from the most costly down, goes to the lightest bin.
fn longest_first(costs: &[u64], bins: usize) -> Vec<Vec<usize>> {
    let mut order: Vec<_> = (0..costs.len()).collect();
    order.sort_by_key(|&item| Reverse(costs[item]));
    let mut members = vec![Vec::new(); bins];
    let mut lightest: BinaryHeap<_> = (0..bins).map(|bin| Reverse((0, 0, bin))).collect();
    for item in order {
        if let Some(Reverse((load, count, bin))) = lightest.pop() {
            members[bin].push(item);
            lightest.push(Reverse((load + costs[item], count + 1, bin)));
        }
    }
    members
}

/// Evens out pairs of bins, starting with the most unequal. It stops when the heaviest bin is within 0.2% of the
/// [`bound`], or when no trade helps.
fn improve(costs: &[u64], members: &mut [Vec<usize>]) {
    let floor = bound(costs, members.len());
    let mut trades = 0..MOST_TRADES;
    loop {
        members.sort_by_cached_key(|items| Reverse(load(costs, items)));
        if load(costs, &members[0]) <= floor + floor / 500 {
            return;
        }
        let bins = members.len();
        let pairs = (0..bins).flat_map(|heavy| (heavy + 1..bins).rev().map(move |light| (heavy, light)));
        let traded = pairs.zip(&mut trades).any(|((heavy, light), _)| {
            let (head, tail) = members.split_at_mut(light);
            trade(costs, &mut head[heavy], &mut tail[0])
        });
        if !traded {
            return;
        }
    }
}

/// Exchanges items between two bins if that brings their loads closer. Returns whether any item has moved.
fn trade(costs: &[u64], heavy: &mut Vec<usize>, light: &mut Vec<usize>) -> bool {
    let sample = |items: &[usize]| -> Vec<usize> {
        items.iter().copied().step_by(items.len().div_ceil(TRADED).max(1)).collect()
    };
    let (outgoing, incoming) = (sample(heavy), sample(light));
    let gap = i128::from(load(costs, heavy)) - i128::from(load(costs, light));
    // For each subset of the sampled items, indexed by its bit mask: the gap after those items change bins.
    let mut gaps = vec![gap];
    for (items, sign) in [(&outgoing, -2), (&incoming, 2)] {
        for &item in items {
            gaps.extend(gaps.clone().into_iter().map(|gap| gap + sign * i128::from(costs[item])));
        }
    }
    let subset = (0..gaps.len()).min_by_key(|&subset| gaps[subset].abs()).unwrap_or(0);
    for (bit, &item) in outgoing.iter().chain(&incoming).enumerate() {
        if subset >> bit & 1 == 1 {
            let (from, to) =
                if bit < outgoing.len() { (&mut *heavy, &mut *light) } else { (&mut *light, &mut *heavy) };
            from.retain(|&other| other != item);
            to.push(item);
        }
    }
    subset != 0
}

fn load(costs: &[u64], items: &[usize]) -> u64 {
    items.iter().map(|&item| costs[item]).sum()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn fullest(costs: &[u64], bin_of: &[usize]) -> u64 {
        let load = |bin| costs.iter().zip(bin_of).filter(|(_, at)| **at == bin).map(|(cost, _)| cost).sum();
        bin_of.iter().copied().map(load).max().unwrap_or(0)
    }

    /// The fullest bin of the best division, found by trying them all.
    fn best(costs: &[u64], bins: usize) -> u64 {
        let division = |code: usize| -> Vec<_> {
            (0..costs.len() as u32).map(|item| code / bins.pow(item) % bins).collect()
        };
        (0..bins.pow(costs.len() as u32)).map(|code| fullest(costs, &division(code))).min().unwrap()
    }

    /// Few enough costs to try every division.
    fn costs() -> impl Strategy<Value = Vec<u64>> {
        prop::collection::vec(0..10_000u64, 0..8)
    }

    #[test]
    fn it_finds_what_longest_first_alone_misses() {
        let costs = [5, 5, 4, 4, 3, 3, 3];
        assert_eq!(fullest(&costs, &balance(&costs, 3)), 9);
    }

    /// Only two bins trade at a time, so an improvement that involves three bins is missed.
    #[test]
    fn it_can_stop_short_of_the_best() {
        let costs = [3619, 3577, 1826, 4729, 2467, 6896];
        assert_eq!((fullest(&costs, &balance(&costs, 3)), best(&costs, 3)), (8722, 8306));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            cases: 100, failure_persistence: None, ..ProptestConfig::default()
        })]

        /// Placing the longest first is proven to be within four thirds of the best, and trades only improve on
        /// that.
        #[test]
        fn it_is_within_a_third_of_the_best(costs in costs(), bins in 1..4usize) {
            let (found, best) = (balance(&costs, bins), best(&costs, bins));
            prop_assert!(found.iter().all(|&bin| bin < bins));
            prop_assert!(bound(&costs, bins) <= best && fullest(&costs, &found) * 3 <= best * 4);
        }

        #[test]
        fn it_is_at_the_bound_or_no_two_bins_can_be_divided_better(costs in costs(), bins in 2..4usize) {
            let (found, floor) = (balance(&costs, bins), bound(&costs, bins));
            let at_the_bound = fullest(&costs, &found) <= floor + floor / 500;
            for pair in (0..bins).flat_map(|one| (0..one).map(move |other| [one, other])) {
                let (theirs, bin_of): (Vec<u64>, Vec<usize>) =
                    costs.iter().zip(&found).filter(|(_, bin)| pair.contains(bin)).unzip();
                prop_assert!(at_the_bound || fullest(&theirs, &bin_of) == best(&theirs, 2));
            }
        }
    }
}
