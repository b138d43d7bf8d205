//! The two ends of an object's journey: a shard stores the object, and the assembly reuses it.
//!
//! In both functions the outer error fails the build, while the inner one only means that the assembly compiles
//! the file itself.

use std::fs;

use anyhow::{Context, Result};
use jobserver_broker::model::digest;
use platform::files::{self, name_of};

use super::ccache::ObjectStore;
use super::compile::{Compiled, ShardCompile};
use super::inputs::ObjectInputs;
use super::key::PortableCompile;
use super::paths::TemporaryTrees;
use super::preprocessed;
use super::reasons::{HandoverObstacle, ReuseMismatch};

/// Stores the object of a finished compile, with the record of its inputs. Returns the parcel's name.
pub fn store(
    compile: &ShardCompile<'_>,
    portable: &PortableCompile,
    compiled: &Compiled,
    store: &ObjectStore<'_>,
) -> Result<Result<String, HandoverObstacle>> {
    if compiled.inputs.is_empty() {
        return Ok(Err(HandoverObstacle::NoHeaderList));
    }
    if let Some(file) = compiled.used.as_ref().and_then(|used| used.other_outputs.first()) {
        return Ok(Err(HandoverObstacle::SecondOutput(name_of(file).to_owned())));
    }
    if let Some(obstacle) = portable.obstacle(compiled.used.is_some()) {
        return Ok(Err(obstacle));
    }
    let Some(preprocessed) = preprocessed::of(compile)? else {
        return Ok(Err(HandoverObstacle::CannotPreprocess));
    };
    if compiled.used.is_none() && preprocessed.has_assembler_input {
        return Ok(Err(HandoverObstacle::UnseenAssemblerInput));
    }
    let record = match ObjectInputs::record(compile, portable, compiled, preprocessed) {
        Ok(inputs) => serde_json::to_vec(&inputs)?,
        Err(error) => return Ok(Err(HandoverObstacle::UnreliableInput(format!("{error:#}")))),
    };
    let parcel = digest::hex([&serde_json::to_vec(&portable.key)?, &record]);
    store.put(&parcel, &compile.call.product(), &record)?;
    Ok(Ok(parcel))
}

/// Copies the object of `parcel` to the compile's output, provided that compiling here would give the same object.
pub fn reuse(
    compile: &ShardCompile<'_>,
    portable: &PortableCompile,
    parcel: &str,
    store: &ObjectStore<'_>,
    temporary: &TemporaryTrees,
) -> Result<Result<(), ReuseMismatch>> {
    let Some(stored) = store.get(parcel)? else { return Ok(Err(ReuseMismatch::ObjectGone)) };
    let Ok(inputs) = serde_json::from_slice::<ObjectInputs>(&stored.note) else {
        return Ok(Err(ReuseMismatch::ObjectGone));
    };
    if let Err(mismatch) = inputs.compare_files(compile, portable) {
        return Ok(Err(mismatch));
    }
    let Some(ours) = preprocessed::of(compile)? else { return Ok(Err(ReuseMismatch::CannotPreprocess)) };
    if let Err(mismatch) = inputs.compare_preprocessed(portable, &ours, temporary) {
        return Ok(Err(mismatch));
    }
    // The copy is renamed into place, so that a build tool never takes half an object for a whole one.
    let output = &compile.call.product();
    files::replace(output, |draft| fs::copy(stored.object(), draft).map(drop))
        .with_context(|| format!("cannot write {}", output.display()))?;
    compile.write_depfile(&inputs.local_paths(portable))?;
    Ok(Ok(()))
}
