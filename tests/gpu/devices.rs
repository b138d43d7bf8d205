//! Several GPUs, MIG, containers, other vendors, and no GPU at all.

use harness::Project;

use crate::{GPU, Journal, OTHER_GPU, gated, until_taken, with_a_gpu, with_gpus, with_no_gpu};

fn placed(project: &Project, variables: &str) -> String {
    project
        .sh(&format!("{variables} ramjob exec --gpu -- printenv CUDA_VISIBLE_DEVICES"))
        .ok()
        .stdout
        .trim()
        .into()
}

#[test]
#[ignore = "needs tests/run"]
fn each_job_goes_to_a_gpu_that_has_room() {
    let project = with_gpus(&format!("{GPU} 10000 Stand-in\n{OTHER_GPU} 10000 Stand-in"));
    let jobs = format!("seq 4 | xargs -P4 -I{{}} ramjob exec --gpu -- job 3000 {{}} {}", until_taken(4));
    for _ in ["first run", "with history"] {
        gated(&project, &jobs).ok();
        assert_eq!(Journal::take(&project).fullest(), 6000);
    }
    let script = "job 8000 tenant '[ -e mine.done ]' & until grep -q ^took nvml/journal; do sleep 0.02; done
        ramjob exec --gpu -- job 5000 mine; wait";
    gated(&project, script).ok();
    assert_eq!(Journal::take(&project).count(&format!("took mine {OTHER_GPU}")), 1);
}

/// The smaller GPU has more room at first, and is empty when the job comes back.
#[test]
#[ignore = "needs tests/run"]
fn a_job_that_is_too_big_for_one_gpu_waits_for_a_larger_one() {
    let project = with_gpus(&format!("{GPU} 4000 Stand-in\n{OTHER_GPU} 10000 Stand-in"));
    let script = format!(
        "CUDA_VISIBLE_DEVICES={OTHER_GPU} ramjob exec --gpu -- job 6500 first 'grep -q ^short nvml/journal && sleep 2' &
        until ramjob status | grep -q '6.3 GiB on its GPU'; do sleep 0.02; done
        ramjob exec --gpu --retry -- job 6000 second; wait"
    );
    gated(&project, &script).ok();
    let journal = Journal::take(&project);
    assert_eq!(
        (journal.count("short"), journal.count(&format!("took second {OTHER_GPU} 6000"))),
        (1, 1),
        "{}",
        journal.0
    );
}

#[test]
fn indices_are_cudas_own_where_the_models_differ() {
    let project = with_gpus(&format!("{GPU} 20000 Slow\n{OTHER_GPU} 10000 Fast"));
    assert_eq!(placed(&project, ""), GPU);
    assert_eq!(placed(&project, "CUDA_VISIBLE_DEVICES=0"), OTHER_GPU);
    assert_eq!(placed(&project, "CUDA_VISIBLE_DEVICES=0 CUDA_DEVICE_ORDER=PCI_BUS_ID"), GPU);
    assert_eq!(placed(&project, "CUDA_VISIBLE_DEVICES=GPU-bb"), OTHER_GPU);
    let none = project.sh("CUDA_VISIBLE_DEVICES=-1 ramjob exec --gpu -- printenv CUDA_VISIBLE_DEVICES");
    assert_eq!(none.ok().says("leaves no GPU").stdout, "-1\n");
}

#[test]
#[ignore = "needs tests/run"]
fn mig_instances_count_as_gpus() {
    let project = with_gpus(&format!("{GPU} 10000 Split\nMIG-1 4000 Part\nMIG-2 4000 Part"));
    gated(
        &project,
        &format!("seq 2 | xargs -P2 -I{{}} ramjob exec --gpu -- job 3000 {{}} {}", until_taken(2)),
    )
    .ok();
    let journal = Journal::take(&project).0;
    assert!(journal.contains("MIG-1 3000") && journal.contains("MIG-2 3000"), "{journal}");
    assert_eq!(placed(&project, "CUDA_VISIBLE_DEVICES=MIG-2"), "MIG-2");
}

#[test]
#[ignore = "needs tests/run"]
fn where_a_container_hides_the_shares_the_total_is_planned_from_and_only_a_lone_job_is_measured() {
    let project = with_a_gpu();
    let script = format!(
        "ramjob exec --gpu --name lone -- job 1500 lone; : > nvml/journal
        seq 3 | xargs -P3 -I{{}} ramjob exec --gpu --name small -- job 800 {{}} {}; : > nvml/journal
        seq 3 | xargs -P3 -I{{}} ramjob exec --gpu --name big -- job 4500 {{}} 'sleep 1'
        until ramjob profile show | grep -q 'big (command)'; do sleep 0.02; done; ramjob profile show | grep GPU",
        until_taken(3)
    );
    project.write("nvml/hidden", "").write("script", script);
    let run = project.sh("unshare --pid --fork --mount-proc with-devices nvidiactl -- bash -e script");
    run.ok().says("lone (command, GPU memory)").says("1.5 GiB").never_says("small (");
    let journal = Journal::take(&project);
    assert_eq!((journal.count("took"), journal.count("short")), (3, 0), "{}", journal.0);
}

#[test]
fn without_a_gpu_the_command_runs_and_ramjob_says_why_once() {
    let twice = "ramjob exec --gpu -- echo ran; ramjob exec --gpu -- echo ran; ramjob doctor >&2";
    let run = with_no_gpu().sh(twice);
    assert_eq!(
        (&*run.ok().stdout, run.count("GPU memory is not scheduled: libnvidia-ml.so.1")),
        ("ran\nran\n", 1)
    );
    with_gpus(&format!("{GPU} 0 GB10")).sh(twice).ok().says("the GB10 has no memory of its own");
}

#[test]
#[ignore = "needs tests/run"]
fn amds_gpus_are_read_from_their_files() {
    let project = with_no_gpu();
    project.write("class/kfd/kfd/topology/nodes/0/gpu_id", "0\n");
    for (node, used) in [(1, 15u64 << 30), (2, 1 << 30), (3, 0)] {
        let (dir, minor) = (format!("class/kfd/kfd/topology/nodes/{node}"), 127 + node);
        project.write(&format!("{dir}/gpu_id"), format!("{node}000\n"));
        project.write(
            &format!("{dir}/properties"),
            format!("simd_count 4\ndrm_render_minor {minor}\nunique_id {node}\n"),
        );
        let device = format!("class/drm/renderD{minor}/device");
        project.write(&format!("{device}/mem_info_vram_total"), format!("{}\n", 16u64 << 30));
        project.write(&format!("{device}/mem_info_vram_used"), format!("{used}\n"));
    }
    // The third GPU is not given to this container.
    let take =
        "mkdir -p class/kfd/kfd/proc/$$; exec 3</dev/kfd; echo 3221225472 > class/kfd/kfd/proc/$$/vram_2000
        until ramjob status | grep -q '3.0 GiB on its GPU'; do sleep 0.02; done; env | grep VISIBLE";
    project.script("take", take);
    let run = project
        .sh("HIP_VISIBLE_DEVICES=0,1,2 with-devices kfd dri/renderD12{8,9} -- ramjob exec --gpu -- ./take");
    assert_eq!(run.ok().stdout, "ROCR_VISIBLE_DEVICES=GPU-0000000000000002\n");
}

#[test]
#[ignore = "needs tests/run"]
fn an_intel_gpu_needs_a_budget_where_its_driver_gives_no_size() {
    let project = with_no_gpu();
    project.sh("mkdir -p class/drm/card0 class/0000:03:00.0; cd class; ln -s ../../0000:03:00.0 drm/card0/device").ok();
    project.sh("ln -s ../drivers/xe class/0000:03:00.0/driver").ok();
    let command = "with-devices dri/renderD128 -- ramjob exec --gpu -- printenv ZE_AFFINITY_MASK";
    project.sh(command).exits(1).says("set RAMJOB_GPU_BUDGET");
    assert_eq!(project.sh(&format!("RAMJOB_GPU_BUDGET=12G {command}")).ok().stdout, "0\n");
    project.write("class/0000:03:00.0/tile0/physical_vram_size_bytes", "17179869184\n");
    project.sh("with-devices dri/renderD128 -- ramjob doctor").ok().says("16.0 GiB free of 16.0 GiB");
}

#[test]
fn gpus_that_may_not_be_used_are_left_out() {
    let forbidden = with_gpus(&format!("{GPU} 20000 Stand-in\n{OTHER_GPU} 10000 Stand-in"));
    forbidden.write("nvml/forbidden-0", "");
    assert_eq!(placed(&forbidden, "CUDA_VISIBLE_DEVICES=0"), OTHER_GPU);
    assert_eq!(placed(&forbidden, "CUDA_VISIBLE_DEVICES=0 CUDA_DEVICE_ORDER=PCI_BUS_ID"), OTHER_GPU);
    let prohibited = with_gpus(&format!("{GPU} 20000 Stand-in\n{OTHER_GPU} 10000 Stand-in"));
    prohibited.write("nvml/mode-0", "2");
    assert_eq!([placed(&prohibited, ""), placed(&prohibited, "CUDA_VISIBLE_DEVICES=1")], [OTHER_GPU; 2]);
}

#[test]
#[ignore = "needs tests/run"]
fn in_exclusive_mode_jobs_take_turns_and_wait_for_another_program() {
    let project = with_a_gpu();
    project.write("nvml/mode-0", "3").sh("seq 3 | xargs -P3 -I{} ramjob exec --gpu -- job 100 {} true").ok();
    assert_eq!(Journal::take(&project).fullest(), 100);
    project.script(
        "busy",
        "[ -e tenant.done ] || { echo 'CUDA-capable device(s) is/are busy or unavailable'; exit 1; }",
    );
    let script =
        "job 100 tenant 'grep -qs exclusive said' & until grep -q ^took nvml/journal; do sleep 0.02; done
        ramjob exec --gpu --retry -- ./busy 2> said";
    project.sh(script).ok();
}

#[test]
#[ignore = "needs tests/run"]
fn the_long_entries_of_driver_535_are_read() {
    let project = with_a_gpu();
    project.sh("cd nvml; gcc -shared -fPIC -DDRIVER_535 $PYTHONPATH/nvml.c -o libnvidia-ml.so.1").ok();
    let seen = "'ramjob status | grep -c \"100 MiB on its GPU\" | grep -q 3 && touch seen; [ -e seen ]'";
    project.sh(&format!("seq 3 | xargs -P3 -I{{}} ramjob exec --gpu --retry -- job 100 {{}} {seen}")).ok();
}

#[test]
#[ignore = "needs tests/run"]
fn gpus_are_read_where_files_in_memory_may_not_be_run() {
    for level in [1, 2] {
        // The setting belongs to the PID namespace. Linux before 6.3 lacks it.
        let script = format!(
            "setting=/proc/sys/vm/memfd_noexec; [ ! -e $setting ] || echo {level} > $setting
            ramjob exec --gpu -- printenv CUDA_VISIBLE_DEVICES"
        );
        let run = with_a_gpu().write("script", script).sh("unshare --pid --fork --mount-proc bash -e script");
        assert_eq!(run.ok().stdout.trim(), GPU);
    }
}

#[test]
#[ignore = "needs tests/run"]
fn an_apus_size_is_not_the_firmwares_part() {
    let (project, node) = (with_no_gpu(), "class/kfd/kfd/topology/nodes/1");
    project
        .write(&format!("{node}/gpu_id"), "1\n")
        .write(&format!("{node}/properties"), "drm_render_minor 128\n");
    project.write(
        &format!("{node}/mem_banks/0/properties"),
        format!("heap_type 1\nsize_in_bytes {}\n", 12u64 << 30),
    );
    for (file, mib) in [("vram_total", 512u64), ("vram_used", 400), ("gtt_used", 2048)] {
        project.write(&format!("class/drm/renderD128/device/mem_info_{file}"), format!("{}\n", mib << 20));
    }
    project.sh("with-devices kfd dri/renderD128 -- ramjob doctor").ok().says("10.0 GiB free of 12.0 GiB");
}

#[test]
fn the_frameworks_switches_are_set_where_the_user_has_set_none_and_that_is_said_once() {
    let show = "sh -c 'echo $XLA_PYTHON_CLIENT_PREALLOCATE,$TF_FORCE_GPU_ALLOW_GROWTH'";
    for way in ["ramjob run --gpu -- sh twice", "sh twice"] {
        let way = format!("env -u XLA_PYTHON_CLIENT_PREALLOCATE -u TF_FORCE_GPU_ALLOW_GROWTH $OWN {way}");
        let project = with_a_gpu();
        let run = project.write("twice", format!("ramjob exec --gpu -- {show}\n").repeat(2)).sh(&way);
        assert_eq!((&*run.ok().stdout, run.count("--gpu sets")), ("false,true\nfalse,true\n", 1), "{run}");
        let own =
            project.sh(&format!("OWN='XLA_CLIENT_MEM_FRACTION=.5 TF_FORCE_GPU_ALLOW_GROWTH=false'; {way}"));
        assert_eq!(own.ok().never_says("--gpu sets").stdout, ",false\n,false\n");
    }
}

/// Shows TensorFlow's switch as its library would read it.
const OPENS_AND_SHOWS: &str = r#"#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
int main(void) { open("/dev/nvidiactl", O_RDONLY); puts(getenv("TF_FORCE_GPU_ALLOW_GROWTH") ?: "unset"); }"#;

#[test]
#[ignore = "needs tests/run"]
fn the_frameworks_switches_outlast_a_cleared_environment_where_they_can_matter() {
    let project = with_a_gpu();
    let show = "#!/usr/bin/python3\nimport os\nprint(*(f'{name[:6]}={value}' for name, value in os.environ.items() if name[:2] in 'XL TF'))";
    project
        .write("show", show)
        .write("opens.c", OPENS_AND_SHOWS)
        .sh("chmod +x show; gcc opens.c -o opens")
        .ok();
    let clears = "env -i env; env -i ./show; env -i XLA_CLIENT_MEM_FRACTION=.5 /usr/bin/python3 show
        env -i LD_LIBRARY_PATH=$LD_LIBRARY_PATH ./opens";
    let run =
        |unset| gated(project.write("clears", clears), &format!("{unset} ramjob run --gpu -- sh clears"));
    let all = run("unset XLA_PYTHON_CLIENT_PREALLOCATE TF_FORCE_GPU_ALLOW_GROWTH;");
    assert_eq!(all.ok().stdout, "XLA_PY=false TF_FOR=true\nXLA_CL=.5 TF_FOR=true\ntrue\n");
    assert_eq!(all.count("--gpu sets"), 1);
    // What the user has set is the runner's to clear.
    assert_eq!(run("").ok().never_says("--gpu sets").stdout, "\nXLA_CL=.5\nunset\n");
}
