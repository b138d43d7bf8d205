//! `check --baseline` notices a part of a library that has lost an architecture, and `check` finds code that is
//! stored as data.

use crate::specimens::{fixture, patched, report, with_compilers, with_fixtures};

#[test]
#[ignore = "needs tests/run"]
fn a_part_that_loses_an_architecture_fails_and_files_that_come_and_go_do_not() {
    let mut project = with_fixtures();
    let compile = r#"make() {
          echo "__global__ void kernel_$1(int *x) { *x = 1; }" >$1.cu
          nvcc -fatbin $1.cu -o $1$2 $(printf -- '-gencode=arch=compute_%s,code=sm_%s ' $3)
        }
        both='80 80 90 90'; make a '' "$both"; make b '' "$both"; make b 80 '80 80'; make c '' "$both"; make h '' '90 90'
        cat a b h >old.fatbin; ramjob check --json old.fatbin >old.json"#;
    project.with_cuda().sh(compile).ok();
    for baseline in ["old.fatbin", "old.json"] {
        let check = |parts: &str, flags: &str| {
            let name = "new/old.fatbin";
            project.sh(&format!(
                "mkdir -p new; cat {parts} >{name}; ramjob check --baseline {baseline} {flags} new"
            ))
        };
        for same_or_sound in ["a b h", "a b c h", "a h", "a b h h"] {
            check(same_or_sound, "").ok();
        }
        // A file loses Hopper, alone or as another is added; and the file for Hopper alone is no longer built.
        for lost in ["a b80 h", "a b80 c h", "a b"] {
            check(lost, "").exits(1).refuses("part of new/old.fatbin has lost sm_90");
            check(lost, "--dropped 9.0").ok();
        }
    }
    let without_parts = "import json; old = json.load(open('old.json')); del old['files'][0]['parts']; print(json.dumps(old))";
    project.sh(&format!("python3 -c \"{without_parts}\" >counts.json; cat a b80 h >renamed.fatbin")).ok();
    project
        .sh("ramjob check --baseline counts.json renamed.fatbin")
        .exits(1)
        .says("sm_90 (now in 2 of 3 containers)");

    let listing = project.sh("ramjob check --arch 8.0 --runs-on 9.0 old.fatbin");
    listing
        .ok()
        .says("sm_80 is in 2 of 3 containers, 6")
        .says("9.0 runs 3 of 3 containers, 100% of the code");
}

#[test]
#[ignore = "needs tests/run"]
fn an_anonymous_kernel_is_known_again_in_another_directory() {
    let mut project = with_fixtures();
    let compile = r#"make() {
          echo "namespace { __global__ void k(int *x) { *x = 1; } } void run_$2() { k<<<1, 1>>>(0); }" >$1/$2.cu
          nvcc -c $PWD/$1/$2.cu -o $1/$2.o $(printf -- '-gencode=arch=compute_%s,code=sm_%s ' $3); ar rc $1.a $1/$2.o
        }
        mkdir old new; make old main '80 80 90 90'; make new main '80 80'; make new more '80 80 90 90'"#;
    project.with_cuda().sh(compile).ok();
    project.sh("ramjob check --baseline old.a new.a").exits(1).refuses("has lost sm_90");
}

#[test]
#[ignore = "needs tests/run"]
fn a_device_link_hides_no_loss() {
    let mut project = with_fixtures();
    let build = r#"both='-gencode=arch=compute_80,code=sm_80 -gencode=arch=compute_90,code=sm_90'
        compile() { echo "__global__ void kernel_$1(int *x) { *x = 1; }" >$1.cu; nvcc -Xcompiler -fPIC $2 -dc $1.cu; }
        link() { mkdir $1; nvcc $both -Xcompiler -fPIC -dlink a.o b.o -o c.o; gcc -shared a.o b.o c.o -o $1/k.so; }
        compile a "$both"; compile b "$both"; link old; compile b -gencode=arch=compute_80,code=sm_80; link new
        ramjob check --json old >old.json"#;
    project.with_cuda().sh(build).ok();
    for baseline in ["old", "old.json"] {
        let check = |arguments: &str| project.sh(&format!("ramjob check --baseline {baseline} {arguments}"));
        check("old").ok();
        check("new").exits(1).refuses("has lost sm_90 (now in 1 of 2 device-linked files)");
        check("new --dropped 9.0 --runs-on 9.0").ok().says("but only 1 of 2 device-linked files");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn a_hip_file_is_known_again_by_its_kernels() {
    let project = with_compilers();
    let compile = r#"make() {
          clang++ -nogpuinc -nogpulib -DNAME=$1 --offload-arch=$3 $4 -c kernel.hip -o $1$2.o
        }
        make a '' gfx90a,gfx1100 --offload-compress; make a less gfx90a; make b '' gfx90a,gfx1100; make c '' gfx90a
        mkdir old lost grown; ar rc old/k.a a.o; ar rc lost/k.a aless.o b.o; ar rc grown/k.a a.o c.o"#;
    project.sh(compile).ok();
    project.sh("ramjob check --baseline old grown").ok();
    project.sh("ramjob check --baseline old lost").exits(1).refuses("has lost gfx1100");
}

#[test]
#[ignore = "needs tests/run"]
fn a_library_that_has_lost_all_its_device_code_fails_beside_one_that_has_not() {
    let mut project = with_fixtures();
    let compile = r#"mkdir old new; for name in main helper; do
          echo "__global__ void kernel_$name(int *x) { *x = 1; }" >$name.cu; nvcc -arch=sm_80 -c $name.cu -o old/$name.o
        done
        cp old/helper.o new; gcc -x c -c /dev/null -o new/main.o"#;
    project.with_cuda().sh(compile).ok();
    project.sh("ramjob check --baseline old new").exits(1).refuses("device code of old/main.o is nowhere");
    project.sh("ramjob check --baseline old --exclude main.o new").ok();
    project.sh("cp old/main.o new/renamed.o; ramjob check --baseline old new").ok();
}

#[test]
fn containers_that_are_kept_as_data_are_found_and_a_bare_signature_is_none() {
    let project = with_fixtures();
    project.write("signature", patched(&fixture("cuda-lz4.fatbin")[..64], 16, 2, 77));
    let include = |file: &str| format!("__asm__(\".section .rodata\\n.byte 1\\n.incbin \\\"{file}\\\"\");\n");
    for (file, data) in [("cuda-lz4.fatbin", "cuda"), ("hip-raw.bundle", "hip"), ("hip-v3.bundle", "packed")]
    {
        project.write("data.c", [include("signature"), include(file), include("signature")].concat());
        project.sh(&format!("gcc -shared -s data.c -o {data}.so")).ok();
        let code = |file: &str| report(&project, file, 0)["files"][0]["code"].clone();
        assert_eq!(code(&format!("{data}.so")), code(file));
        assert!(code(file).is_array());
    }
    project.sh("ramjob check --compressed hip.so").exits(1).says("contains raw device code");
}

#[test]
fn a_generic_target_serves_its_family() {
    let project = with_fixtures();
    for target in ["gfx1100", "gfx11-generic", "gfx9-4-generic:xnack+"] {
        let name = format!("hipv4-amdgcn-amd-amdhsa--{target}");
        let numbers = [1, 256, 64, name.len() as u64].map(u64::to_le_bytes);
        let mut bundle = [b"__CLANG_OFFLOAD_BUNDLE__", numbers.as_flattened(), name.as_bytes()].concat();
        bundle.resize(256 + 64, 0);
        project.write(target, bundle);
    }
    project
        .sh("ramjob check --runs-on 'gfx1100 gfx1151' --arch gfx1101 --baseline gfx1100 gfx11-generic")
        .ok();
    project.sh("ramjob check --runs-on gfx942:xnack+ gfx9-4*").ok();
    for unserved in [
        "--runs-on gfx1030 gfx11-generic",
        "--runs-on gfx942:xnack- gfx9-4*",
        "--baseline gfx11-generic gfx1100",
    ] {
        project.sh(&format!("ramjob check {unserved}")).exits(1);
    }
}
