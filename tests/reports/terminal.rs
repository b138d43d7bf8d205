//! The progress row, on a real terminal.

use harness::{Project, project, tools, wait_until};

const ROWS: usize = 12;

/// A tmux server of its own, with one shell in it.
struct Terminal {
    project: Project,
}

impl Terminal {
    /// Compiling `NAME.c` lasts until [`Self::release`], because it includes a FIFO.
    fn new() -> Self {
        let project = project!();
        for name in ["a", "b"] {
            project.write(&format!("{name}.c"), format!("#include \"{name}.hold\"\nint {name};\n"));
        }
        project.sh("mkfifo a.hold b.hold").ok();
        let terminal = Self { project };
        terminal.tmux(&format!("-f /dev/null new-session -d -x 100 -y {ROWS} 'PS1=\"$ \" bash --norc'"));
        terminal.shows("$");
        terminal
    }

    fn tmux(&self, arguments: &str) -> String {
        let command = format!("{} -S ../tmux {arguments}", tools::system("tmux").display());
        self.project.sh(&command).ok().stdout.clone()
    }

    fn types(&self, line: &str) {
        self.tmux(&format!("send-keys '{line}' Enter"));
    }

    fn release(&self, name: &str) {
        self.project.sh(&format!(": > {name}.hold")).ok();
    }

    /// The scrollback and the screen, without the blank lines at the end.
    fn lines(&self) -> Vec<String> {
        self.tmux("capture-pane -p -S -").trim_end().lines().map(str::to_owned).collect()
    }

    fn shows(&self, text: &str) {
        wait_until(text, || self.lines().iter().any(|line| line.contains(text)));
    }

    fn has_in_row(&self, row: usize, text: &str) {
        wait_until(text, || {
            self.tmux("capture-pane -p").lines().nth(row - 1).is_some_and(|line| line.contains(text))
        });
    }

    fn scrolling_rows(&self) -> usize {
        self.tmux("display-message -p '#{scroll_region_lower}'").trim().parse::<usize>().unwrap() + 1
    }

    /// What was printed between the command line and the summary.
    fn output(&self) -> Vec<String> {
        self.shows("ramjob: peak");
        self.lines().into_iter().skip(1).take_while(|line| !line.starts_with("ramjob: ")).collect()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.project.sh("tmux -S ../tmux kill-server");
    }
}

#[test]
#[ignore = "needs tests/run"]
fn half_lines_spinners_and_scrollback_survive_the_row_and_a_resize() {
    let terminal = Terminal::new();
    // The row first appears while the cursor is on the last row, in the middle of a line.
    terminal.project.script(
        "build",
        r"seq 30; printf 'Building ... -'; cc -c a.c
          printf '\b|'; seq 31 60; printf 'Packing ... -'; cc -c b.c
          printf '\bdone\n'; seq 61 90",
    );
    terminal.types("ramjob run -- ./build");
    terminal.has_in_row(ROWS, "ramjob: 0 done, 1 running");
    terminal.release("a");
    terminal.has_in_row(ROWS, "ramjob: 1 done, 1 running");
    for rows in [20, 8] {
        terminal.tmux(&format!("resize-window -x 90 -y {rows}"));
        wait_until("the row has moved", || terminal.scrolling_rows() == rows - 1);
        terminal.has_in_row(rows, "ramjob: 1 done, 1 running");
    }
    terminal.release("b");

    let mut expected: Vec<_> = (1..=90).map(|number| number.to_string()).collect();
    expected[30] = "Building ... |31".to_owned();
    expected.insert(60, "Packing ... done".to_owned());
    assert_eq!(terminal.output(), expected);
    assert_eq!(terminal.scrolling_rows(), 8);
    assert!(!terminal.lines().concat().contains("running"));
}

#[test]
#[ignore = "needs tests/run"]
fn ninja_keeps_its_status_line() {
    let terminal = Terminal::new();
    let rules = "rule cc\n  command = cc -c $in\n  description = CC $in\nbuild a.o: cc a.c\nbuild b.o: cc b.c | a.o\n";
    terminal.project.write("build.ninja", rules);
    terminal.types("ramjob run -- ninja");
    terminal.has_in_row(ROWS, "ramjob: 1 running");
    terminal.has_in_row(2, "[0/2] CC a.c");
    terminal.release("a");
    terminal.has_in_row(2, "[1/2] CC b.c");
    terminal.release("b");
    assert_eq!(terminal.output(), ["[2/2] CC b.c"]);
}

#[test]
#[ignore = "needs tests/run"]
fn suspending_or_interrupting_gives_the_row_back() {
    let terminal = Terminal::new();
    terminal.types("ramjob run -- cc -c a.c");
    terminal.has_in_row(ROWS, "1 running");
    terminal.tmux("send-keys C-z");
    terminal.shows("Stopped");
    assert_eq!(terminal.scrolling_rows(), ROWS);

    terminal.types("fg");
    terminal.has_in_row(ROWS, "1 running");
    terminal.tmux("send-keys C-c");
    terminal.shows("ramjob: 1 compile (1 unfinished)");
    assert_eq!(terminal.scrolling_rows(), ROWS);
    assert!(!terminal.lines().concat().contains("running"));
}

#[test]
#[ignore = "needs tests/run"]
fn a_background_build_leaves_the_terminal_to_a_watching_status() {
    let terminal = Terminal::new();
    terminal.types("ramjob run -- cc -c a.c & ramjob status --watch");
    // The view is drawn each second, so by now the row has had several chances to appear.
    wait_until("the compile has run for a while", || {
        let time = |line: &String| line.split_whitespace().nth(3)?.strip_suffix('s')?.parse::<f64>().ok();
        terminal
            .lines()
            .iter()
            .filter(|line| line.starts_with("  running"))
            .any(|line| time(line) > Some(1.5))
    });
    terminal.has_in_row(1, "Build ");
    assert_eq!(terminal.scrolling_rows(), ROWS);
    terminal.release("a");
    terminal.has_in_row(1, "No build is running");
}
