//! Builds that are graphs: the order by chains, the cores that are kept for them, and learning a graph.

use std::time::Duration;

use jobserver_broker::model::{BuildGraph, CommandKey, GraphNode, Millis, Timings};
use jobserver_broker::scheduling::ChainTracker;
use jobserver_broker::simulation::{SimulatedMachine, SimulatedTask, best_fixed, floor};

use crate::compiles::{build, cpp, known, machine, ms};
use crate::workloads::{PROJECTS, SCENARIOS, remember};

fn after(needs: impl IntoIterator<Item = usize>, task: SimulatedTask) -> SimulatedTask {
    SimulatedTask { needs: needs.into_iter().collect(), ..task }
}

fn without_graph(mut machine: SimulatedMachine) -> SimulatedMachine {
    machine.shows_graph = false;
    machine
}

#[test]
fn a_chain_of_short_files_keeps_its_core_beside_longer_ones() {
    let leaves = (0..15).map(|leaf| cpp(&format!("leaf{leaf}.c"), 1000, 10));
    let chain =
        (0..10).map(|link| after((link > 0).then_some(14 + link), cpp(&format!("chain{link}.c"), 500, 10)));
    let cold: Vec<_> = leaves.chain(chain).collect();
    let warm: Vec<_> = cold.iter().cloned().map(known).collect();
    let mut machine = machine(8192, 4);
    machine.begins_deepest_first = false;
    for tasks in [&cold, &warm] {
        assert!(build(tasks, &machine).time < ms(5300));
    }
    assert!(build(&warm, &without_graph(machine)).time > ms(8000));
}

#[test]
fn memory_is_reserved_for_a_heavy_file_that_much_waits_for() {
    let mut tasks = vec![cpp("first.cpp", 300, 10), after([0], cpp("heavy.cpp", 1000, 900))];
    tasks.push(after([1], cpp("last.cpp", 20_000, 10)));
    tasks.extend((0..40).map(|leaf| cpp(&format!("leaf{leaf}.cpp"), 1500 + 37 * leaf, 380)));
    let tasks: Vec<_> = tasks.into_iter().map(known).collect();
    let end_of_heavy = |machine| build(&tasks, &machine).tasks[1].finished.unwrap();
    let (reserved, overtaken) =
        (end_of_heavy(machine(1024, 8)), end_of_heavy(without_graph(machine(1024, 8))));
    assert!(3 * reserved < overtaken, "{reserved:?} against {overtaken:?}");
}

#[test]
fn a_project_is_built_faster_than_in_ninjas_own_order() {
    for (scenario, (cold_target, warm_target)) in PROJECTS.iter().zip([(1.30, 1.22), (1.85, 1.55)]) {
        let (mut fixed, mut cold, mut warm) = (1.0, 1.0, 1.0);
        for seed in 1..=3 {
            let (files, machine) = (scenario.files(&scenario.recorded(), seed), scenario.machine(seed));
            let (first, mut second) =
                (scenario.one_build(&files, seed + 100), scenario.one_build(&files, seed + 200));
            let score = |time: Duration, tasks: &[SimulatedTask]| {
                time.div_duration_f64(floor(tasks, &machine)).cbrt()
            };
            let run = build(&first, &machine);
            remember(&mut second, &run);
            fixed *= score(best_fixed(&first, &machine).unwrap().1, &first);
            cold *= score(run.time, &first);
            warm *= score(build(&second, &machine).time, &second);
        }
        assert!(
            cold < fixed.min(cold_target) && warm < warm_target,
            "{}: {fixed} {cold} {warm}",
            scenario.name
        );
    }
}

#[test]
fn the_graph_of_a_flat_list_with_one_link_changes_nothing() {
    let scenario = &SCENARIOS[2];
    let mut tasks = scenario.one_build(&scenario.files(&scenario.recorded(), 1), 1);
    tasks.push(after(0..tasks.len(), cpp("link", 500, 10)));
    for _cold_then_warm in 0..2 {
        let run = build(&tasks, &scenario.machine(1));
        assert_eq!(run.time, build(&tasks, &without_graph(scenario.machine(1))).time);
        remember(&mut tasks, &run);
    }
}

/// Node 2 is phony, and needs 0 and 1. Node 3 needs 2, and 4 needs 3.
fn tracker_of_a_rebuild() -> ChainTracker {
    let node = |(needs, at): (&[usize], u64)| GraphNode {
        key: (at != 2).then_some(CommandKey(at)),
        needs: needs.to_vec(),
        ..GraphNode::default()
    };
    let nodes = [&[][..], &[], &[0, 1], &[2], &[3]].into_iter().zip(0..).map(node).collect();
    ChainTracker::of_graph(ms(0), &BuildGraph { nodes, ..BuildGraph::default() }, Timings::new(), 64)
}

#[test]
fn a_command_is_expected_when_all_that_it_needs_has_succeeded() {
    for (last_length, expected) in [(Some(Millis(9)), &[2.0][..]), (None, &[])] {
        let mut tracker = tracker_of_a_rebuild();
        for key in [0, 1] {
            assert_eq!(tracker.arrive(ms(0), CommandKey(key), false).unwrap().tail, 2.0);
        }
        tracker.leave(ms(5), CommandKey(0), Some(Millis(5)));
        assert_eq!(tracker.expected().count(), 0);
        tracker.leave(ms(9), CommandKey(1), last_length);
        assert_eq!(tracker.expected().map(|chain| chain.length()).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn a_command_that_does_not_come_is_given_up_and_the_graph_is_distrusted_unless_it_comes_soon() {
    for (lateness, then_expected) in [(ms(10), 1), (ms(1000), 0)] {
        let mut tracker = tracker_of_a_rebuild();
        tracker.arrive(ms(0), CommandKey(0), false);
        tracker.leave(ms(5), CommandKey(0), Some(Millis(5)));
        let deadline = tracker.expires_at().unwrap();
        assert!(!tracker.expire(deadline - ms(1)) && tracker.expire(deadline));
        assert_eq!((tracker.expected().count(), tracker.expires_at()), (0, None));

        tracker.arrive(deadline + lateness, CommandKey(3), false);
        tracker.leave(deadline + lateness + ms(5), CommandKey(3), Some(Millis(5)));
        assert_eq!(tracker.expected().count(), then_expected);
    }
}

/// Runs `(key, arrival, end)` in seconds under a tool with `window` jobs. The key 9 is a link.
fn learn(earlier: Timings, window: u32, commands: &[(u64, u64, u64)]) -> Timings {
    let events = commands
        .iter()
        .flat_map(|&(key, arrival, end)| [(arrival, None, key), (end, Some(end - arrival), key)]);
    let mut events: Vec<_> = events.collect();
    events.sort_by_key(|&(time, length, _)| (time, length.is_none()));
    let mut tracker = ChainTracker::learning(earlier, window);
    for (time, length, key) in events {
        match length {
            None => _ = tracker.arrive(ms(1000 * time), CommandKey(key), key == 9),
            Some(length) => tracker.leave(ms(1000 * time), CommandKey(key), Some(Millis(1000 * length))),
        }
    }
    tracker.into_timings().unwrap()
}

fn tails<const N: usize>(timings: Timings, keys: [u64; N]) -> [f32; N] {
    let mut tracker = ChainTracker::learning(timings, 64);
    keys.map(|key| tracker.arrive(ms(0), CommandKey(key), false).unwrap().tail)
}

#[test]
fn a_chain_is_learned_only_from_a_tool_that_had_jobs_to_spare() {
    let commands = [(0, 0, 1), (1, 1, 3), (2, 3, 6), (3, 0, 10)];
    assert_eq!(tails(learn(Timings::new(), 8, &commands), [0, 1, 2, 3]), [5.0, 3.0, 0.0, 0.0]);
    assert_eq!(tails(learn(Timings::new(), 2, &commands), [0, 1, 2, 3]), [0.0; 4]);
}

#[test]
fn a_link_is_learned_to_need_its_objects_and_a_small_rebuild_does_not_unlearn_that() {
    let timings = learn(Timings::new(), 8, &[(0, 0, 1), (1, 0, 2), (9, 2, 6)]);
    assert_eq!(tails(learn(timings, 8, &[(1, 0, 2), (9, 2, 7)]), [0, 1]), [5.0, 5.0]);
}

#[test]
fn the_timings_of_outputs_that_are_long_gone_do_not_pile_up() {
    let node = GraphNode { key: Some(CommandKey(0)), ..GraphNode::default() };
    let graph = BuildGraph { nodes: vec![node], is_partial: true, ..BuildGraph::default() };
    for (before, after) in [(10, 11), (200_000, 1)] {
        let earlier = (1..=before).map(|key| (CommandKey(key), Default::default())).collect();
        let mut tracker = ChainTracker::of_graph(ms(0), &graph, earlier, 64);
        tracker.arrive(ms(0), CommandKey(0), false);
        tracker.leave(ms(5), CommandKey(0), Some(Millis(5)));
        assert_eq!(tracker.into_timings().unwrap().len(), after);
    }
}
