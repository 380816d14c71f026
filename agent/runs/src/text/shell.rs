//! Just enough of a shell's syntax to tell which command lines a script will start.

const SHELLS: [&str; 9] = ["ash", "bash", "busybox", "dash", "fish", "ksh", "pwsh", "sh", "zsh"];
/// Words that stand before a command without being a part of it.
const PRELUDES: [&str; 11] = ["!", "{", "}", "do", "elif", "else", "exec", "if", "then", "time", "while"];

/// A script's simple commands, without variables, redirections and the program's folder. Nothing is expanded.
pub fn commands(script: &str) -> impl Iterator<Item = String> {
    let mut quote = None;
    let mut previous = ' ';
    let ends_command = move |character: char| {
        let before = std::mem::replace(&mut previous, character);
        match (quote, character) {
            _ if before == '\\' => false,
            (None, '"' | '\'') => quote.replace(character).is_some(),
            (Some(open), _) => {
                quote = quote.filter(|_| character != open);
                false
            }
            // As in `2>&1`.
            (None, '&') => before != '>',
            (None, _) => ";|\n()`".contains(character),
        }
    };
    script.split(ends_command).filter_map(simple_command)
}

/// The ways in which a script may have named a process. The second is for a program that is itself a script,
/// before which the kernel has put its interpreter.
pub fn spellings(command_line: &str) -> impl Iterator<Item = &str> {
    let without_first = command_line.split_once('\0').map(|(_, rest)| rest);
    let script = without_first.filter(|rest| rest.split('\0').next().is_some_and(|path| path.contains('/')));
    [command_line].into_iter().chain(script).map(|line| {
        let program = line.split('\0').next().unwrap_or_default();
        &line[program.rfind('/').map_or(0, |slash| slash + 1)..]
    })
}

/// Whether a process is a shell that takes its commands from its input, for whoever writes there.
pub fn is_fed_shell(executable: &str, command_line: &str) -> bool {
    let mut arguments = command_line.split_terminator('\0');
    let name = arguments.next().and_then(|program| program.rsplit(['/', '-']).next()).unwrap_or_default();
    let mut is_value = false;
    let is_option = |argument: &str| {
        let takes_value = matches!(argument, "--rcfile" | "--init-file" | "-o" | "+o" | "-O" | "+O");
        std::mem::replace(&mut is_value, takes_value) || argument.starts_with(['-', '+'])
    };
    SHELLS.contains(&executable) && SHELLS.contains(&name) && arguments.all(is_option)
}

fn simple_command(text: &str) -> Option<String> {
    let is_prelude = |word: &&str| PRELUDES.contains(word) || word.contains('=');
    let mut words = text.split_whitespace().skip_while(is_prelude);
    let mut command = words.next()?.rsplit('/').next()?.to_owned();
    while let Some(word) = words.next() {
        let redirection = word.trim_start_matches(|c: char| c.is_ascii_digit());
        if !redirection.starts_with(['<', '>']) {
            command.extend([" ", word]);
        } else if redirection.trim_matches(['<', '>']).is_empty() {
            words.next();
        }
    }
    Some(command)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_script_is_split_where_the_shell_splits_it() {
        let script = "cd app && CI=1 /usr/bin/make -j2 2>&1 | tee log > /dev/null; if grep 'a;b' x; then echo $(date); fi";
        let found: Vec<_> = commands(script).collect();
        assert_eq!(found, ["cd app", "make -j2", "tee log", "grep 'a;b' x", "echo $", "date", "fi"]);
    }

    #[test]
    fn only_a_shell_without_a_script_is_fed() {
        for line in ["bash\0", "-bash\0", "/bin/bash\0--noprofile\0--rcfile\0/etc/rc\0-i\0"] {
            assert!(is_fed_shell("bash", line), "{line:?}");
        }
        for line in ["bash\0-c\0ls\0", "bash\0build.sh\0"] {
            assert!(!is_fed_shell("bash", line), "{line:?}");
        }
        assert!(!is_fed_shell("busybox", "ls\0-l\0"));
    }

    #[test]
    fn a_script_is_known_without_its_interpreter() {
        let found: Vec<_> = spellings("/usr/bin/python3\0/bin/pytest\0-q\0").collect();
        assert_eq!(found, ["python3\0/bin/pytest\0-q\0", "pytest\0-q\0"]);
    }
}
