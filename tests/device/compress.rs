//! `compress_device_code` on single commands: the flags that it adds, and the builds that it fails.

use harness::{Project, tools};

use crate::specimens::{compressions, report, with_compilers};

const OPT_OUT: &str = "set compress_device_code (RAMJOB_COMPRESS_DEVICE_CODE) to false";
const HIP: &str =
    "clang++ -Werror -fPIC -nogpuinc -nogpulib -DNAME=scale --offload-arch=gfx90a -c kernel.hip";

#[test]
#[ignore = "needs tests/run"]
fn the_three_settings_store_the_same_cubins_in_three_ways() {
    let project = with_compilers();
    let compile = "nvcc -fatbin scale.cu -gencode=arch=compute_80,code=[sm_80,compute_80] -gencode=arch=compute_90a,code=sm_90a";
    project.sh(&format!("ramjob run -- {compile} -o unset; ramjob run --compress -- {compile} -o on")).ok();
    project.write("ramjob.toml", "compress_device_code = false\n");
    project.sh(&format!("ramjob {compile} -Xfatbin=-compress-all --compress-mode=size -o off")).ok();
    // Left alone, nvcc compresses only the PTX.
    assert_eq!(["unset", "on", "off"].map(|file| compressions(&project, file)), ["raw zstd", "zstd", "raw"]);
    for file in ["unset", "on", "off"] {
        assert_eq!(
            report(&project, file, 0)["files"][0]["archs"].to_string(),
            r#"["sm_80","compute_80","sm_90a"]"#
        );
        project
            .sh(&format!("mkdir {file}.d; cd {file}.d; cp ../{file} k.fatbin; cuobjdump -xelf all k.fatbin"))
            .ok();
    }
    project.sh("test $(ls on.d/*.cubin | wc -l) = 2; diff -r -x k.fatbin on.d off.d; diff -r -x k.fatbin on.d unset.d").ok();
}

#[test]
#[ignore = "slow; another test compares raw and compressed cubins"]
fn slow_the_program_for_the_gpu_builds_raw_and_compressed() {
    let project = with_compilers();
    project.sh("\"$CHECKOUT/tests/device/gpu/build\" out").ok().never_says("no device code");
    assert_eq!(["out/raw", "out/compressed"].map(|file| compressions(&project, file)), ["raw", "zstd"]);
}

#[test]
#[ignore = "needs tests/run"]
fn a_weaker_mode_is_replaced_wherever_it_hides_and_a_bare_cubin_is_no_fault() {
    let project = with_compilers();
    let compile = "ramjob --compress nvcc -Werror all-warnings scale.cu -arch=sm_80";
    let outcome = project.sh(&format!(
        "NVCC_APPEND_FLAGS='-compress-mode speed' {compile} -fatbin --compress-mode=balance; {compile} -cubin -o k.cubin"
    ));
    assert_eq!(outcome.ok().stderr, "");
    assert_eq!(["scale.fatbin", "k.cubin"].map(|file| compressions(&project, file)), ["zstd", "raw"]);
}

#[test]
#[ignore = "needs tests/run"]
fn a_flag_that_defeats_it_is_refused_wherever_it_hides() {
    let project = with_compilers();
    project.write("flags.txt", "-O2\r\n--no-compress\r\n");
    let nvcc = "ramjob --compress nvcc -c scale.cu";
    for (command, flag) in [
        (format!("{nvcc} --no-compress"), "--no-compress"),
        (format!("{nvcc} -compress-mode none"), "--compress-mode=none"),
        (format!("{nvcc} -Xfatbin=-compress=false"), "-Xfatbin=-compress=false"),
        (format!("{nvcc} --fatbin-options -g,--compress,false"), "-Xfatbin=-compress=false"),
        (format!("{nvcc} --options-file flags.txt"), "--no-compress"),
        (format!("NVCC_APPEND_FLAGS=-no-compress {nvcc}"), "-no-compress"),
        ("ramjob --compress nvcc -dlink cuda-rdc.o --no-compress -o scale.o".into(), "--no-compress"),
        (format!("ramjob --compress {HIP} --no-offload-compress"), "--no-offload-compress"),
    ] {
        project.sh(&command).refuses(&format!("the build's own {flag} defeats")).says(OPT_OUT);
    }
    assert!(!project.path("scale.o").exists());
}

#[test]
#[ignore = "needs tests/run"]
fn a_compiler_that_cannot_compress_is_refused_but_still_answers_probes() {
    let project = with_compilers();
    let old = format!("ramjob --compress '{}'", tools::installed("old-cuda/bin/nvcc").display());
    project.sh(&format!("{old} -c scale.cu")).refuses("(version 12.4.131) cannot compress").says(OPT_OUT);
    project.sh(&format!("{old} --version")).ok();
    // g++ under another name knows clang's flags no better than an old clang does.
    project
        .sh("ln -s /usr/bin/g++ hipcc; ramjob --compress ./hipcc -c kernel.hip")
        .refuses("it refuses --offload-compress");
}

#[test]
#[ignore = "needs tests/run"]
fn a_link_of_raw_objects_fails_every_time() {
    let project = with_compilers();
    project.write("Makefile", "lib.so: cuda-raw.o\n\tg++ -shared $^ -o $@\n");
    for _ in 0..2 {
        project
            .sh("ramjob run --compress -- make")
            .fails()
            .says("lib.so contains raw device code")
            .says(OPT_OUT);
    }
    project
        .sh("ramjob --compress g++ -shared cuda-hopper.o cuda-raw.o")
        .refuses("a.out contains raw device code");
    // As when a setup.py treats its extension as optional.
    project
        .sh("ramjob run --compress -- sh -c 'make 2>/dev/null; true'")
        .exits(1)
        .says("lib.so contains raw device code");
    project.sh("ramjob run -- make").ok();
    project.sh("ramjob run --compress -- make").ok().says("no device code was compiled");
}

#[test]
#[ignore = "needs tests/run"]
fn a_device_compile_that_bypasses_the_shims_fails_the_run() {
    let project = with_compilers();
    let outcome =
        project.sh("RAMJOB_HOOK=0 ramjob run --compress -- sh -c 'nvcc -c scale.cu -arch=sm_80; rm scale.o'");
    outcome.exits(1).says("scale.cu was built by").says("bypasses the shims").says(OPT_OUT);
}

#[test]
#[ignore = "needs tests/run"]
fn whatever_has_made_a_raw_library_fails_the_run_until_that_is_mended() {
    let project = with_compilers();
    project.write("Makefile", "out/libk.a: $(PARTS)\n\tmkdir -p out; ar rc $@ $^\n");
    let make = "ramjob run --compress -- make PARTS='cuda-zstd.o cuda-raw.o'";
    for _ in 0..2 {
        project.sh(make).exits(1).says("libk.a contains raw device code").says(OPT_OUT);
    }
    project.sh("rm out/libk.a; ramjob run --compress -- make PARTS=cuda-zstd.o").ok();

    for (steps, library) in [
        ("ar rc ~/far.a cuda-raw.o", "far.a"),
        ("ld -shared cuda-raw.o -o ~/far.so", "far.so"),
        ("cp cuda-raw-stub.so dated.so; touch -d 2020-01-01 dated.so", "dated.so"),
    ] {
        let run = project.script("steps", steps).sh("ramjob run --compress -- ./steps");
        run.exits(1).says(&format!("{library} contains raw device code"));
    }
    project.sh("rm dated.so").ok();

    let pack = |wheel: &str| {
        project.sh(&format!("ramjob run --compress -- python3 -m zipfile -c {wheel} cuda-raw.o"))
    };
    pack("fetched-1-py3-none-manylinux_2_28_x86_64.whl").ok();
    pack("p-1-py3-none-linux_x86_64.whl").exits(1).says(".whl!cuda-raw.o contains raw device code");
}

#[test]
#[ignore = "needs tests/run"]
fn a_file_that_the_compile_has_not_written_is_left_alone() {
    let project = with_compilers();
    project.sh("cp cuda-raw.o scale.o; cp cuda-raw.o a.out; mkdir out; echo 'int x;' >host.cpp").ok();
    project.sh("ramjob run --compress -- nvcc -arch=sm_80 -c scale.cu -odir out").ok();
    project.sh("ramjob run --compress -- g++ -fsyntax-only -c host.cpp -o scale.o").ok();
    project.sh("cmp cuda-raw.o scale.o; cmp cuda-raw.o a.out; ramjob check --compressed out/scale.o").ok();
}

/// A project, and the command that compiles its `k.hip`. The object contains the word that the header `value.h`
/// defines.
fn hip_with_a_header() -> (Project, String) {
    let project = with_compilers();
    project
        .write("k.hip", project.read("kernel.hip") + "\n#include \"value.h\"\nconst char *value = VALUE;\n");
    (project, HIP.replace("-c kernel.hip", "-x hip -c k.hip -o k.o"))
}

#[test]
#[ignore = "needs tests/run"]
fn ccache_serves_compressed_hip_objects_and_never_a_stale_one() {
    let (project, compile) = hip_with_a_header();
    project.script("hidden/clang++", "exec ccache ~/../bin/clang++ \"$@\"");
    for front in ["ccache ", "hidden/"] {
        for word in ["first", "second", "second"] {
            let header =
                format!("echo '#define VALUE \"{word}\"' >value.h; touch -d '1 minute ago' value.h k.hip");
            let build =
                format!("CCACHE_SLOPPINESS=include_file_ctime ramjob run --compress -- {front}{compile}");
            project
                .sh(&format!("{header}; rm -f k.o; {build}; grep {word} k.o; ramjob check --compressed k.o"))
                .ok();
        }
    }
    project.sh("ccache --print-stats").says("direct_cache_hit\t1");
}

#[test]
#[ignore = "needs tests/run"]
fn compressed_hip_objects_are_handed_over_from_a_shard() {
    let (project, compile) = hip_with_a_header();
    project.write("value.h", "#define VALUE \"first\"\n").write("Makefile", format!("k.o:\n\t{compile}\n"));
    project.sh("ramjob run --compress --shard 1/1 -- make").ok().says("compiled 1 of 1");
    project
        .sh("ramjob run --compress --assemble -- make; ramjob check --compressed k.o")
        .ok()
        .says("reused 1 of 1");
    project
        .sh("rm k.o; sed -i s/first/second/ value.h; ramjob run --compress --assemble -- make")
        .fails()
        .says("value.h");
}

#[test]
#[ignore = "needs tests/run"]
fn hip_is_compressed_by_the_compile_or_by_the_link_without_a_warning() {
    let project = with_compilers();
    let link = "clang++ -Werror -shared --hip-link -no-hip-rt --offload-arch=gfx90a";
    project.write(
        "build.sh",
        format!("{HIP} -o a.o\n{link} a.o -o a.so\n{HIP} -fgpu-rdc -o b.o\n{link} -fgpu-rdc b.o -o b.so"),
    );
    project
        .sh("ramjob run --compress -- sh -e build.sh; ramjob check --compressed --arch gfx90a a.so b.so")
        .ok();
    project
        .sh(&format!("ramjob --no-compress {HIP} --offload-compress -o off.o; ramjob {HIP} -o unset.o"))
        .ok();
    assert_eq!(
        ["a.so", "b.so", "off.o", "unset.o"].map(|file| compressions(&project, file)),
        ["zstd", "zstd", "raw", "raw"]
    );
    // Plain C++ is left alone.
    project
        .write("host.cpp", "int x;")
        .sh("ramjob --compress clang++ -v -c host.cpp")
        .ok()
        .never_says("offload");
}

#[test]
#[ignore = "needs tests/run"]
fn sycl_is_compressed_by_the_link() {
    let project = with_compilers();
    project.write("empty.cpp", "int x;");
    project.write(
        "build.sh",
        "icpx -Werror -fsycl -fPIC -c empty.cpp\nicpx -Werror -fsycl -shared empty.o sycl.o -o on.so",
    );
    project.sh("ramjob run --compress -- sh -e build.sh; ramjob check --compressed --arch spir64 on.so").ok();
    project.sh("ramjob --no-compress icpx -fsycl -shared sycl.o --offload-compress -o off.so").ok();
    assert_eq!(["on.so", "off.so"].map(|file| compressions(&project, file)), ["zstd", "raw"]);
}

#[test]
#[ignore = "needs tests/run"]
fn clang_passes_the_flags_for_cuda_on_to_fatbinary() {
    let project = with_compilers();
    // clang 19 cannot drive CUDA 13's fatbinary, so stand-ins take the place of NVIDIA's tools.
    project.script("cuda/bin/ptxas", "while [ \"$1\" != --output-file ]; do shift; done; touch \"$2\"");
    project.script(
        "cuda/bin/fatbinary",
        "echo \"$@\"; while [ \"$1\" != --create ]; do shift; done; cp cuda-ptx.fatbin \"$2\"",
    );
    let compile =
        "clang++ -w -x cuda -nogpuinc -nogpulib --offload-arch=sm_80 -B cuda/bin -DNAME=scale -c -- k.cu";
    project.write("k.cu", "__attribute__((device)) int x;");
    project.sh(&format!("ramjob --compress {compile}")).ok().says("--compress-all --compress-mode=size");
    project.sh(&format!("ramjob --no-compress {compile}")).ok().says("--compress=false");
}

#[test]
#[ignore = "needs tests/run"]
fn a_list_that_has_shrunk_since_the_history_or_the_profile_is_warned_of() {
    let project = with_compilers();
    let build = |archs: &str, flags: &str| {
        project.sh(&format!("ramjob run {flags} -- nvcc -fatbin scale.cu $(printf -- '-gencode=arch=compute_80,code=sm_%s ' {archs})"))
    };
    let warning = "scale.cu is no longer built for sm_86";
    build("80 86", "").ok().never_says("shrunk");
    project.sh("ramjob profile export > both.json").ok();
    build("80", "").ok().says(warning);
    assert_eq!(report(&project, "scale.fatbin", 0)["files"][0]["archs"].to_string(), r#"["sm_80"]"#);
    let fresh =
        "RAMJOB_STATE_DIR=$TMPDIR/fresh ramjob run --profile both.json -- nvcc -fatbin scale.cu -arch=sm_80";
    project.sh(fresh).ok().says(warning);
}

#[test]
#[ignore = "needs tests/run"]
fn a_raw_file_counts_if_it_is_overwritten_or_installed_and_not_if_only_its_mode_changes() {
    let project = with_compilers();
    project.sh("cp cuda-zstd.o k.o; ramjob run --compress -- chmod -R u+w .").ok();
    project.sh("ramjob run --compress -- cp -p cuda-raw.o k.o").exits(1).says("k.o contains raw device code");
    project.script("steps", "rm k.o; cp cuda-raw.o ~/far.o; echo ~/far.o >install_manifest.txt");
    project.sh("ramjob run --compress -- ./steps").exits(1).says("far.o contains raw device code");
}
