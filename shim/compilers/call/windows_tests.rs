//! Command lines as CMake, MSBuild, setuptools and torch write them on Windows.

use std::fs;
use std::path::{Path, PathBuf};

use jobserver_broker::model::Unit;

use super::CompilerCall;
use super::option::Role;
use super::work::Work;
use crate::compilers::msvc::{CL, CLANG_CL, LINK, LLD_LINK};
use crate::compilers::{GENERIC, Lean, Toolchain, nvcc};

static NVCC: Toolchain = nvcc::ON_WINDOWS;

const BANNER: &str = "Microsoft (R) C/C++ Optimizing Compiler Version 19.44.35217 for x64\r\n";

fn call_in(cwd: &Path, toolchain: &'static Toolchain, line: &str) -> CompilerCall {
    let call = CompilerCall::of_any_program(toolchain.programs[0].into(), Vec::new(), cwd);
    let env = toolchain.flag_variables.into_iter().flatten().map(|name| (name.into(), None)).collect();
    CompilerCall { toolchain, env, ..call }.with_args(CL.split(line.as_bytes()))
}

fn call(toolchain: &'static Toolchain, line: &str) -> CompilerCall {
    call_in("/b".as_ref(), toolchain, line)
}

fn with_variable(mut call: CompilerCall, name: &str, text: &str) -> CompilerCall {
    call.env.push((name.into(), Some(text.into())));
    let args = call.args.clone();
    call.with_args(args)
}

#[track_caller]
fn assert_reads(call: &CompilerCall, work: Work, sources: &[&str], output: Option<&str>) {
    let sources: Vec<_> = sources.iter().map(PathBuf::from).collect();
    let expected = (work, &sources, &output.map(|file| call.cwd.join(file)));
    assert_eq!((call.work, &call.sources, &call.output), expected, "{:?}", call.args);
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn the_compiles_of_each_build_system_are_read() {
    for (toolchain, line, source, object) in [
        (
            &CL,
            r#"/nologo /TP -DA_EXPORTS -IC:\p\inc -external:I "C:\Program Files\x.c" -external:W0 /DWIN32 /EHsc
            /O2 /Ob2 -std:c++17 -MD /showIncludes /FoCMakeFiles\a.dir\a.cpp.obj /FdCMakeFiles\a.dir\ /FS
            -c C:\p\a.cpp"#,
            r"C:\p\a.cpp",
            r"CMakeFiles\a.dir\a.cpp.obj",
        ),
        (
            &CL,
            r"/c /nologo /O2 /W3 /GL /DNDEBUG /MD -IC:\Python312\include /EHsc /Tpsrc\a.inl /Fobuild\src\a.obj",
            r"src\a.inl",
            r"build\src\a.obj",
        ),
        (
            &CL,
            r"/showIncludes /nologo /O2 /MD /wd4819 -c C:\p\A.CPP /FoC:\t\a.obj -DTORCH_EXTENSION_NAME=_C /std:c++17",
            r"C:\p\A.CPP",
            r"C:\t\a.obj",
        ),
        (
            &CL,
            r#"/c /I i.c /D D.c /FI pre.h /wd 4100 /sourceDependencies a.json /Fo: "o b" /Tc a.txt"#,
            "a.txt",
            "o b.obj",
        ),
        (&CL, "/c /Fo:obj/ src/a.b.cpp", "src/a.b.cpp", "obj/a.b.obj"),
        (&CL, "-c src/a.cxx", "src/a.cxx", "a.obj"),
        (&CLANG_CL, "/nologo -TP -imsvc /sdk/inc /Fo/b/a.obj -c -- /Data/a.cpp", "/Data/a.cpp", "/b/a.obj"),
        (&CLANG_CL, "/c /I/usr/include -Xclang b.c /home/me/a.cpp -o x.o", "/home/me/a.cpp", "x.o"),
        (
            &NVCC,
            r#"-forward-unknown-to-host-compiler -ccbin=C:\VC\cl.exe -Xcompiler="-MD -O2" -MD -MT a\k.cu.obj
            -MF a\k.cu.obj.d -x cu -c C:\p\k.cu -o a\k.cu.obj -Xcompiler=-Fda\,-FS"#,
            r"C:\p\k.cu",
            r"a\k.cu.obj",
        ),
        (
            &NVCC,
            r"-MD -MF C:\t\k.obj.d -std=c++17 --use-local-env -Xcompiler /MD -Xcompiler /wd4819
            -Xcudafe --diag_suppress=field_without_dll_interface -IC:\torch\include -c C:\p\k.cu -o C:\t\k.obj",
            r"C:\p\k.cu",
            r"C:\t\k.obj",
        ),
        (&NVCC, "-c k.cu", "k.cu", "k.obj"),
    ] {
        let call = call(toolchain, line);
        assert_reads(&call, Work::Compile, &[source], Some(object));
        assert!(call.makes_objects(), "{line}");
        assert_eq!(call.depfile().is_some(), line.contains("-MF"), "{line}");
    }
    assert_eq!(call(&NVCC, "-c k.cu").host_compiler().unwrap(), Path::new("cl.exe"));
}

#[test]
fn links_are_read_in_any_letter_case() {
    for (toolchain, line, output, is_shared) in [
        (
            &LINK,
            r"/nologo /INCREMENTAL:NO /LTCG /DLL /MANIFEST:EMBED,ID=2 /LIBPATH:C:\Python312\libs
            /EXPORT:PyInit_a build\a.obj /OUT:build\a.cp312-win_amd64.pyd /IMPLIB:build\a.lib",
            r"build\a.cp312-win_amd64.pyd",
            true,
        ),
        (
            &LINK,
            r"/nologo a.cpp.obj a.rc.res /out:a.exe /pdb:a.pdb /version:0.0 kernel32.lib",
            "a.exe",
            false,
        ),
        (&LINK, "-dll MAIN.OBJ b.obj", "MAIN.dll", true),
        (&LLD_LINK, "/tmp/a.obj /libpath:/sdk/lib /Out:/tmp/a.exe", "/tmp/a.exe", false),
        (&CL, "a.obj b.res /LD /Febin/", "bin/a.dll", true),
        (&CL, "a.obj /Fe:x /link /dll /out:y.pyd /DEF:c.def z.c", "y.pyd", true),
    ] {
        let call = call(toolchain, line);
        assert_reads(&call, Work::Link, &[], Some(output));
        assert_eq!(call.has(Role::SharedLink), is_shared, "{line}");
    }
    assert_reads(&call(&CL, "a.c b.c c.lib /Foobj/"), Work::Compile, &["a.c", "b.c"], Some("a.exe"));
    assert!(matches!((LINK.lean)(&call(&LINK, "/ltcg:incremental a.obj")), Some(Lean::Advice(_))));
    assert_eq!((LINK.lean)(&call(&LINK, "a.obj")), None);
}

#[test]
fn questions_and_light_calls_are_no_tasks() {
    for (toolchain, lines, work) in [
        (
            &CL,
            &["", "/?", "-nologo", "/c", "/c x/CompilerIdCXX/a.cpp", "/c a.c /Fox/cmTC_1.dir/"][..],
            Work::Probe,
        ),
        (
            &CL,
            &["-E a.c", "/EP /TP a.h", "/P a.c", "/Zs a.c", "a.ixx /scanDependencies a.ddi"],
            Work::Preprocess,
        ),
        (&CLANG_CL, &["--version", "-v", "-### /c a.c", "-print-resource-dir"], Work::Probe),
        (&LINK, &["", "/lib /OUT:a.lib a.obj", "-dump -headers a.obj", "notes.txt copy.txt"], Work::Probe),
    ] {
        lines.iter().for_each(|line| assert_eq!(call(toolchain, line).work, work, "{line}"));
    }
    assert_eq!(
        call_in("/b/CMakeFiles/ShowIncludes".as_ref(), &CL, "/showIncludes /c main.c").work,
        Work::Probe
    );
    assert_eq!(call(&CL, "/E /Foa.obj a.c").output, None);
}

#[test]
fn variables_count_but_are_not_passed_and_each_link_flag_ends_with_its_line() {
    let plain = call(&CL, "a.c /link b.lib");
    let hidden =
        with_variable(with_variable(plain.clone(), "CL", r"/IC:\inc /link /DEBUG"), "_CL_", "/Od b.c");
    assert_eq!(hidden.expanded, [r"/IC:\inc", "a.c", "/Od", "b.c", "/link", "/DEBUG", "b.lib"]);
    assert_eq!(hidden.args, plain.args);
    assert_ne!(hidden.unit(BANNER).flags, plain.unit(BANNER).flags);
    assert_eq!(plain.with_more(["/O2"]).args, ["a.c", "/O2", "/link", "b.lib"]);

    let link = with_variable(call(&LINK, "a.obj /OUT:a.exe"), "_LINK_", "/out:b.exe");
    assert_reads(&link, Work::Link, &[], Some("b.exe"));
}

#[test]
fn response_files_are_read_in_each_encoding_and_passed_on_untouched() {
    let dir = tempfile::tempdir().unwrap();
    let text = "/c /Fo\"x y\\é.obj\" /link b.lib\r\nC:\\p\\é.cpp\r\n";
    let ansi: Vec<_> = text.chars().map(|letter| letter as u8).collect();
    for bytes in [utf16(text), text.into(), format!("\u{feff}{text}").into(), ansi] {
        fs::write(dir.path().join("a.rsp"), bytes).unwrap();
        let call = call_in(dir.path(), &CL, "@a.rsp /MP");
        assert_reads(&call, Work::Compile, &[r"C:\p\é.cpp"], Some(r"x y\é.obj"));
        assert_eq!(call.on_threads(1, dir.path()).args, ["@a.rsp", "/MP"]);
    }

    fs::write(dir.path().join("a.rsp"), r#"-IC:\p\inc -isystem "C:\Program Files\CUDA\include""#).unwrap();
    let nvcc = call_in(dir.path(), &NVCC, "--options-file a.rsp -c k.cu");
    assert_eq!(nvcc.values(Role::IncludeDir), [r"C:\p\inc", r"C:\Program Files\CUDA\include"]);

    fs::write(dir.path().join("a.rsp"), "@a.rsp").unwrap();
    assert_eq!(call_in(dir.path(), &LINK, "@a.rsp @missing").expanded, ["@a.rsp", "@missing"]);
}

#[test]
fn sources_are_compiled_side_by_side_only_as_cl_would() {
    for (toolchain, line, count) in [
        (&CL, "/c /MP7 a.c b.c c.c", 3),
        (&CL, "/c /MP8 -MP2 a.c b.c c.c", 2),
        (&CL, "/c /MP8 a.c", 1),
        (&CL, "/c /MP0 a.c b.c", 1),
        (&CL, "/c /MP8 /showIncludes a.c b.c", 1),
        (&CL, "/c a.c b.c", 1),
        (&CLANG_CL, "/c /MP8 a.c b.c", 1),
    ] {
        let call = call(toolchain, line);
        assert_eq!(call.sources_at_once(), count, "{line}");
        assert_eq!([call.unit(BANNER).can_thread(), call.asks_for_threads()], [count > 1; 2], "{line}");
    }
}

#[test]
fn a_call_with_fewer_cores_than_processes_gets_a_copy_of_its_response_file() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("a.rsp"), utf16("/c /MP4 /Fo\"x y\\\\\"\r\na.c b.c é.c")).unwrap();
    let call = call_in(dir.path(), &CL, "@a.rsp");
    assert_reads(&call, Work::Compile, &["a.c", "b.c", "é.c"], None);
    assert_eq!(call.on_threads(3, dir.path()).args, call.args);

    let on_two = call.on_threads(2, dir.path());
    assert_eq!((on_two.sources_at_once(), &on_two.sources), (2, &call.sources));
    let copy = fs::read(&on_two.args[0].to_str().unwrap()[1..]).unwrap();
    assert_eq!(copy, utf16("/c  /Fo\"x y\\\\\"\r\na.c b.c é.c"));
}

#[test]
fn a_source_has_one_name_under_gcc_and_cl_and_flags_count_in_either_spelling() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("setup.py"), "").unwrap();
    let unit = |toolchain, line| call_in(&dir.path().join("build"), toolchain, line).unit(BANNER);
    let Unit { source, compiler, flags, .. } = unit(&CL, "/c /O2 /DN=4 /Tp../src/a.cpp");
    assert_eq!([&source, &compiler], ["src/a.cpp", "cl 19.44.35217"]);
    assert_eq!(unit(&GENERIC, "-c ../src/a.cpp").source, source);
    assert_eq!(
        unit(&CL, r"-c -O2 -D N=4 /DTOP=C:\p /W4 /IC:\x /Fdx.pdb /MP /showIncludes a.cpp").flags,
        flags
    );
    assert_ne!(unit(&CL, "/c /Od /DN=4 a.cpp").flags, flags);
    assert_ne!(unit(&CL, "/c /O2 /DN=8 a.cpp").flags, flags);
    assert_eq!(unit(&NVCC, r"-c -O3 -DTOP=C:\p k.cu").flags, unit(&NVCC, "-c -O3 -DTOP=/p k.cu").flags);
}

#[test]
fn a_compile_can_list_its_headers_and_be_preprocessed() {
    let cl = call(&CL, "/showIncludes /c a.cpp /Foa.obj /MD");
    assert_eq!(cl.listing_headers("h.d".as_ref(), BANNER), ["/sourceDependencies", "h.d"]);
    let list = br#"{"Version": "1.2", "Data": {"Source": "c:\\p\\a.cpp", "Includes": ["c:\\p\\a b.h"]}}"#;
    assert_eq!(cl.listed_headers(list), [r"c:\p\a.cpp", r"c:\p\a b.h"].map(PathBuf::from));
    assert!(cl.listed_headers(b"").is_empty());

    let preprocessing = cl.preprocessing_into("all.ii".as_ref(), "/none".as_ref());
    assert_eq!(preprocessing.args, ["/showIncludes", "a.cpp", "/MD", "/P", "/Fiall.ii"]);
    assert_reads(&preprocessing, Work::Preprocess, &["a.cpp"], Some("all.ii"));

    let clang = call(&CLANG_CL, "-MD -clang:-MD -clang:-MTa.obj /clang:-MF /clang:x.d /Foa.obj -c -- a.cpp");
    assert_eq!(clang.depfile().unwrap().path, Path::new("/b/x.d"));
    assert_eq!(
        clang.words_without(|option| option.is_about_depfile()),
        ["-MD", "/Foa.obj", "-c", "--", "a.cpp"]
    );
}

#[test]
fn a_program_database_or_a_precompiled_header_is_unportable() {
    for toolchain in [&CL, &NVCC] {
        assert!(["/Zi", "-Yupch.h"].iter().all(|word| toolchain.is_unportable(word)));
        assert!(!["/Z7", "/GL", "-MD", "/FS", "Zip.cpp"].iter().any(|word| toolchain.is_unportable(word)));
    }
    assert!(NVCC.is_unportable("--keep") && !GENERIC.is_unportable("/Zip/a.c"));
}
