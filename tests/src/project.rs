//! Something for `make` to build.

use crate::write_file;

/// A project of so many C files, which `make` compiles and links.
pub fn write_project(files: usize) {
    let objects = String::from_iter((0..files).map(|file| format!("part{file}.o ")));
    let rules = format!("program: {objects}\n\tcc -shared -o $@ $^\n%.o: %.c\n\tcc -O2 -c $<\n");
    write_file("Makefile", rules);
    for file in 0..files {
        let function = |line| {
            format!(
                "int f{file}_{line}(int n) {{ int s = 0; while (n--) s += n * {line} % 7; return s; }}\n"
            )
        };
        write_file(
            &format!("part{file}.c"),
            String::from_iter((0..20).map(function)),
        );
    }
}
