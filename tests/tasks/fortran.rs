//! gfortran.

use harness::project;

use crate::is_spared;

#[test]
#[ignore = "needs tests/run"]
fn heavy_modules_take_turns() {
    let project = project!();
    for n in 1..=2 {
        let table = "integer :: k\ninteger :: squares(120000) = [(2 * k, k = 1, 120000)]";
        project.write(&format!("m{n}.f90"), format!("module m{n}\n{table}\nend module"));
    }
    project.write("Makefile", "all: m1.o m2.o\n%.o: %.f90\n\tgfortran -fmax-array-constructor=200000 -c $<");
    is_spared(&project, 190, "make -j2", "rm -f *.o; ramjob run --jobs 2 -- make -j2").says("2 compiles in");
    project.sh("ramjob profile export").says(r#""compiler":"gfortran "#).says("f951");
}

#[test]
#[ignore = "needs tests/run"]
fn a_fresh_cmake_tree_sends_its_fortran_through_ramjob() {
    let project = project!();
    project
        .write(
            "CMakeLists.txt",
            "cmake_minimum_required(VERSION 3.21)\nproject(p Fortran)\nadd_executable(p p.f90 m.f90)",
        )
        .write("m.f90", "module m\ninteger :: answer = 42\nend module")
        .write("p.f90", "use m\nprint *, answer\nend");
    let run = project.sh("ramjob run -- sh -c 'cmake -B b -G Ninja && cmake --build b' && b/p");
    run.ok().says("42").says("2 compiles");
    project.sh("ramjob report --json | grep -A4 '\"kind\": \"compile\"'").says("shim").never_says("adopted");
}
