//! The matcher against two plain lists.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::*;

#[derive(Clone, Debug)]
enum Step {
    Post(Selector),
    Arrive(u64, Source),
    /// Takes a message out of the queue, and leaves its node in use.
    Claim(Selector),
    Cancel(usize),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let tag = || (0..12_u64, 0..3_u64).prop_map(|(low, high)| low | high << 60);
    let selector = || {
        let ignore = select(&[0, 0, 0, 0, 0, 0, 1, 3 << 60, 0xffff, u64::MAX][..]);
        let source = select(&[ANY_SOURCE, ANY_SOURCE, 0, 1, 2][..]);
        (tag(), ignore, source).prop_map(|(tag, ignore, source)| Selector { tag, ignore, source })
    };
    // Runs of one step build queues that are deep enough to grow.
    let step = prop_oneof![
        6 => selector().prop_map(Step::Post),
        6 => (tag(), 0..3_u32).prop_map(|(tag, source)| Step::Arrive(tag, source)),
        1 => selector().prop_map(Step::Claim),
        1 => (0..300_usize).prop_map(Step::Cancel),
    ];
    let runs = vec((step, select(&[1, 1, 1, 2, 40][..])), 0..60);
    runs.prop_map(|runs| runs.into_iter().flat_map(|(step, times)| vec![step; times]).collect())
}

fn takes(selector: Selector, tag: u64, source: Source) -> bool {
    tag | selector.ignore == selector.tag | selector.ignore
        && [ANY_SOURCE, source].contains(&selector.source)
}

fn remove_first<T>(
    list: &mut Vec<(usize, T)>,
    wanted: impl Fn(&(usize, T)) -> bool,
) -> Option<usize> {
    list.iter().position(wanted).map(|at| list.remove(at).0)
}

proptest! {
    #![proptest_config(crate::seeded())]

    #[test]
    fn it_pairs_what_plain_lists_pair(steps in steps()) {
        let mut matcher = Matcher::<usize, usize>::new();
        let (mut receives, mut messages, mut claimed) = (Vec::new(), Vec::new(), Vec::new());
        for (number, step) in steps.into_iter().enumerate() {
            match step {
                Step::Post(selector) | Step::Claim(selector) => {
                    matcher.learn(selector).unwrap();
                    let expected = remove_first(&mut messages, |&(_, (tag, source))| takes(selector, tag, source));
                    let found = matcher.unexpected.find(selector);
                    prop_assert_eq!(found.map(|index| *matcher.unexpected.get(index).1), expected);
                    match (step, found) {
                        (Step::Claim(_), _) => {
                            found.inspect(|&index| matcher.unexpected.claim(index).unwrap());
                            claimed.extend(found.zip(expected));
                        }
                        (_, Some(_)) => {
                            prop_assert_eq!(matcher.unexpected.take_if(selector, |_, _| false), None);
                            prop_assert_eq!(matcher.unexpected.take_if(selector, |_, _| true), Some(expected.as_ref()));
                        }
                        (_, None) => {
                            matcher.posted.reserve().unwrap();
                            matcher.posted.push(selector, number).unwrap();
                            receives.push((number, selector));
                        }
                    }
                }
                Step::Arrive(tag, source) => {
                    let expected = remove_first(&mut receives, |&(_, selector)| takes(selector, tag, source));
                    let taken = match matcher.posted.is_undirected() {
                        true => matcher.posted.take_if::<true>(tag, source, |_| true),
                        false => matcher.posted.take_if::<false>(tag, source, |_| true),
                    };
                    prop_assert_eq!(taken, Some(expected.as_ref()));
                    if expected.is_none() {
                        matcher.unexpected.reserve().unwrap();
                        matcher.unexpected.push(tag, source, |old| {
                            *old = number;
                            Some(())
                        }).unwrap();
                        messages.push((number, (tag, source)));
                    }
                }
                Step::Cancel(from) => {
                    let expected = remove_first(&mut receives, |&(number, _)| number >= from);
                    let (found, number_found) = matcher.posted.search(|&number| number == expected.unwrap_or(from)).map(|(place, &own)| (place, own)).unzip();
                    prop_assert_eq!(number_found, expected);
                    prop_assert_eq!(found.and_then(|place| matcher.posted.remove(place)), expected.as_ref());
                }
            }
        }
        prop_assert_eq!(matcher.posted.take_all().iter().count(), receives.len());
        prop_assert_eq!(matcher.unexpected.sources().count(), messages.len() + claimed.len());
        for (index, number) in claimed {
            prop_assert_eq!(*matcher.unexpected.get(index).1, number);
        }
    }
}

#[test]
fn a_few_ignored_bits_are_learnt_and_a_wide_mask_is_not() {
    let mut matcher = Matcher::<(), ()>::new();
    for mask in [0xf << 32, u64::from(u32::MAX)] {
        matcher.learn(Selector { ignore: mask, ..Selector::default() }).unwrap();
    }
    assert!(matcher.hashes(0x3 << 32));
    assert!(!matcher.hashes(1));
}

#[test]
fn cancelling_a_run_of_receives_takes_linear_time() {
    const COUNT: u64 = 2000;
    for backwards in [false, true] {
        let (mut posted, visits) = (Matcher::<u64, ()>::new().posted, std::cell::Cell::new(0));
        for tag in 0..COUNT {
            posted.reserve().unwrap();
            posted.push(Selector { tag, ignore: 0, source: ANY_SOURCE }, tag);
        }
        for tag in (0..COUNT).map(|at| if backwards { COUNT - 1 - at } else { at }) {
            let wanted = |&own: &u64| {
                visits.set(visits.get() + 1);
                own == tag
            };
            let (place, _) = posted.search(wanted).unwrap();
            posted.remove(place);
        }
        assert!(visits.get() <= 3 * COUNT, "{}", visits.get());
    }
}

#[test]
fn common_tag_layouts_spread_over_the_buckets() {
    let buckets = lists::Buckets::new(1024, u64::MAX);
    let spread = |key: &dyn Fn(u32) -> (u64, Source)| {
        let heads = (0..1024).map(key).map(|(tag, source)| buckets.of(tag, source));
        heads.collect::<std::collections::HashSet<_>>().len()
    };
    for shift in [0, 16, 32, 48] {
        assert!(spread(&|n| (u64::from(n) << shift, ANY_SOURCE)) > 256, "{shift}");
    }
    assert!(spread(&|n| (7, n)) > 256);
}

#[test]
fn a_receive_that_has_matched_does_not_hide_one_with_its_context() {
    let mut posted = Matcher::<usize, ()>::new().posted;
    for tag in 0..2 {
        posted.reserve().unwrap();
        posted.push(Selector { tag, ignore: 0, source: ANY_SOURCE }, 7).unwrap();
    }
    assert_eq!(posted.take_if::<true>(0, 0, |_| true), Some(Some(&7)));
    assert!(posted.search(|&context| context == 7).is_some());
}
