//! Why an object does not get from a shard to the assembly. Each message is printed after the source's name.

use std::path::PathBuf;

/// Why a shard cannot store an object, and leaves the file for the assembly to compile.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum HandoverObstacle {
    #[error("the architecture `native` depends on the machine")]
    NativeGpu,
    /// A flag with a second output or a hidden input, in a compile whose files were not watched.
    #[error("{0} keeps it from being handed over")]
    DoubtfulFlag(String),
    #[error("its compiler does not list its headers with -MD")]
    NoHeaderList,
    /// A file beside the object, such as a `.dwo` file or an assembler's listing.
    #[error("its compile also writes {0}")]
    SecondOutput(String),
    #[error("its compiler cannot preprocess it with -E")]
    CannotPreprocess,
    #[error("it uses .incbin or .include, and ramjob could not see which file that reads")]
    UnseenAssemblerInput,
    /// An input cannot be read, or has changed during the compile. The text says which.
    #[error("{0}")]
    UnreliableInput(String),
}

/// Why the assembly cannot reuse an object whose key matches.
#[derive(Debug, thiserror::Error)]
pub enum ReuseMismatch {
    #[error("the storage no longer has the object")]
    ObjectGone,
    #[error("{} is not as the shard had it", .0.display())]
    ChangedFile(PathBuf),
    #[error("{} is on the include path of only one of the two builds", .0.display())]
    NewFile(PathBuf),
    #[error("it cannot be preprocessed here")]
    CannotPreprocess,
    #[error("the preprocessor gives another text here, as with __DATE__ or __has_include")]
    PreprocessedText,
    #[error("the script that wraps the compiler gives it other flags here")]
    WrapperFlags,
    #[error(
        "the paths differ, and the code contains one, as from __FILE__: the shard had {} for {}; build at one path \
         on every machine, or use -ffile-prefix-map",
        .theirs.display(),
        .ours.display()
    )]
    EmbeddedPath { theirs: PathBuf, ours: PathBuf },
}
