//! The graph of the commands that ninja's targets need, from the manifest.
//!
//! ninja prints no graph with both its edges and its commands, and each question would cost one more reading of the
//! manifest. Dependencies that ninja only discovers, from depfiles and `dyndep`, are missing here.

use std::collections::HashMap;
use std::path::Path;

use jobserver_broker::model::{BuildGraph, CommandKey, GraphNode};
use platform::files;

use super::args::NinjaArgs;
use super::manifest::{NinjaManifest, UnreadManifest};
use super::statement::{BuildStatement, Statements, canonical};

/// A compile's shim names its output, so the commands that make these need not be spelled out.
const OBJECT_SUFFIXES: [&str; 2] = [".o", ".obj"];

/// `pending` is how many commands ninja has to run. Manifests of more than `room` bytes in all are not read.
pub fn read(args: &NinjaArgs, pending: u32, room: u64) -> Result<BuildGraph, UnreadManifest> {
    let dir = args.tree();
    let manifest = NinjaManifest::read_within(&dir, args.manifest_name(), room)?;
    let Statements { builds, defaults } = Statements::of(&manifest);
    let outputs =
        builds.iter().enumerate().flat_map(|(at, build)| build.outputs.iter().map(move |file| (&**file, at)));
    let makers: HashMap<&str, usize> = outputs.collect();

    let named = args
        .targets
        .iter()
        .map(|target| canonical(files::with_slashes(&target.to_string_lossy()).into_owned()));
    let targets: Vec<_> = if args.targets.is_empty() { defaults } else { named.collect() };
    let roots: Option<Vec<_>> = targets.iter().map(|target| makers.get(&**target).copied()).collect();
    // A target such as `source.c^` is no output, and may need anything.
    let mut needed = roots.filter(|roots| !roots.is_empty()).unwrap_or_else(|| (0..builds.len()).collect());
    needed.sort_unstable();
    needed.dedup();

    // `needed` lists the statements in the order of their nodes, and grows while the nodes are made.
    let mut numbers: HashMap<usize, usize> = needed.iter().copied().zip(0..).collect();
    let mut nodes = Vec::new();
    while let Some(build) = needed.get(nodes.len()).map(|&at| &builds[at]) {
        let mut number_of = |statement: usize| {
            *numbers.entry(statement).or_insert_with(|| {
                needed.push(statement);
                needed.len() - 1
            })
        };
        let mut needs: Vec<_> = build
            .inputs
            .iter()
            .filter_map(|file| makers.get(&**file))
            .map(|&maker| number_of(maker))
            .collect();
        // Old versions of CMake write phony targets that need themselves, which ninja ignores.
        needs.retain(|&need| need != nodes.len());
        nodes.push(GraphNode { needs, ..node_of(build, &dir) });
    }
    let commands = nodes.iter().filter(|node| node.key.is_some()).count();
    Ok(BuildGraph {
        is_partial: nodes.len() < builds.len(),
        is_mostly_due: 2 * pending as usize > commands,
        nodes,
    })
}

fn node_of(build: &BuildStatement<'_>, dir: &Path) -> GraphNode {
    let Some(output) = build.outputs.first().filter(|_| !build.is_phony()) else {
        return GraphNode::default();
    };
    let is_object = OBJECT_SUFFIXES.iter().any(|suffix| output.ends_with(suffix));
    let source =
        build.inputs.first().filter(|_| is_object).and_then(|source| dir.join(source).metadata().ok());
    GraphNode {
        key: Some(CommandKey::of_output(&dir.join(output))),
        text: (!is_object).then(|| CommandKey::of_text(&build.command())),
        output: files::name_of(output).to_owned(),
        source_size: source.map_or(0, |source| source.len()),
        needs: Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    const MANIFEST: &str = "o = out\nrule cc\n  command = cc -c $in -o $out\n\
        rule gen\n  command = ./tool $flags $in > $out\n  flags = -x $kind\nsubninja sub.ninja\n\
        build $o/a.o: cc a.c || headers\nbuild headers: phony ./t.h\nbuild b.o: cc b.c\n\
        build app | app.map : gen out/../out/a.o b.o |@ check\nbuild check: gen app\nbuild other: gen b.o\ndefault app\n";

    fn graph_for(targets: &[&str]) -> (impl Fn(&str) -> Option<(f32, GraphNode)> + use<>, BuildGraph) {
        let dir = tempfile::tempdir().unwrap();
        let sub = "build t.h: gen my$ table.in | tool\n  kind = ${o}er\n";
        for (name, text) in [("build.ninja", MANIFEST), ("sub.ninja", sub), ("a.c", "12345")] {
            fs::write(dir.path().join(name), text).unwrap();
        }
        let args =
            NinjaArgs { targets: targets.iter().map(Into::into).collect(), ..NinjaArgs::in_dir(dir.path()) };
        let (graph, tree) = (read(&args, 4, u64::MAX).unwrap(), args.tree());
        let (tails, nodes) = (graph.tails(|at| graph.nodes[at].commands()), graph.nodes.clone());
        let find = move |output: &str| {
            let at =
                nodes.iter().position(|node| node.key == Some(CommandKey::of_output(&tree.join(output))))?;
            Some((tails[at], nodes[at].clone()))
        };
        (find, graph)
    }

    #[test]
    fn chains_run_through_phony_targets_order_only_inputs_and_other_files() {
        let (find, graph) = graph_for(&[]);
        let tails = ["t.h", "out/a.o", "b.o", "app", "check", "other"].map(|output| Some(find(output)?.0));
        assert_eq!(tails, [Some(2.0), Some(1.0), Some(1.0), Some(0.0), None, None]);
        assert!(graph.is_partial && graph.is_mostly_due);
        assert_eq!(find("out/a.o").unwrap().1.source_size, 5);
    }

    #[test]
    fn a_command_is_spelled_as_ninja_gives_it_to_the_shell() {
        let text = graph_for(&[]).0("t.h").unwrap().1.text;
        let input = if cfg!(windows) { "\"my table.in\"" } else { "'my table.in'" };
        assert_eq!(text, Some(CommandKey::of_text(&format!("./tool -x outer {input} > t.h"))));
    }

    #[test]
    fn only_what_the_targets_need_is_in_the_graph() {
        assert_eq!(graph_for(&["./other"]).1.nodes.len(), 2);
        assert!(!graph_for(&["a.c^"]).1.is_partial);
    }
}
