//! Telling the broker where the chains of a build tool's commands are to be found.

use std::io::{self, BufWriter, Write};
use std::path::Path;

use jobserver_broker::brokering::{ToBroker, TreeSpec};
use jobserver_broker::model::{BuildGraph, RawPath};

use crate::context::Session;

/// Hands over the `graph` of `tool`, which is about to build in `tree` with at most `window` commands begun at once.
/// Without a graph the broker learns one, from what runs after what.
pub fn announce(session: &Session, tool: &str, tree: &Path, graph: Option<&BuildGraph>, window: u32) {
    let send = || {
        let graph = graph.map(|graph| write(session, graph)).transpose()?;
        let spec = TreeSpec { tool: tool.to_owned(), dir: RawPath(tree.to_owned()), graph, window };
        session.address.connect()?.send(&ToBroker::Follow(session.build.clone(), spec))
    };
    if let Err(error) = send() {
        log::debug!("{tool}: is not ordered by its chains, since the broker cannot be told of them: {error}");
    }
}

/// A graph is too large for a message.
fn write(session: &Session, graph: &BuildGraph) -> io::Result<RawPath> {
    let (file, path) =
        tempfile::Builder::new().prefix("graph-").tempfile_in(session.scratch.make()?)?.keep()?;
    let mut writer = BufWriter::new(file);
    serde_json::to_writer(&mut writer, graph)?;
    writer.flush()?;
    Ok(RawPath(path))
}
