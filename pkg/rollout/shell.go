package rollout

import (
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"mvdan.cc/sh/v3/syntax"
)

const (
	// maxScriptBytes is the longest shell script that is read. A longer one cannot be judged.
	maxScriptBytes = 4096
	// maxSleep keeps the sum of a script's sleeps from overflowing.
	maxSleep = 24 * time.Hour
	// delayScript runs its arguments after a sleep, whether or not that succeeds.
	delayScript = `sleep %d; exec "$@"`
)

// script is a hook's command, as far as it can be read without running it.
type script struct {
	// sleep is how long it sleeps before it does anything that could stop the container.
	sleep time.Duration
	// onlySleeps means that it does nothing else.
	onlySleeps bool
	// next is the first other command. It is nil if there is none, or if it cannot be read.
	next []string
}

// delayed returns a command that sleeps, and then runs the given one.
func delayed(command []string, seconds int64) []string {
	return append([]string{"sh", "-c", fmt.Sprintf(delayScript, seconds), "sh"}, command...)
}

// undelayed is the inverse of delayed. It returns any other command as it is.
func undelayed(command []string) ([]string, time.Duration) {
	const prefix = 4
	if len(command) <= prefix {
		return command, 0
	}
	var seconds uint16
	_, err := fmt.Sscanf(command[2], delayScript, &seconds)
	if err != nil || !slices.Equal(command[:prefix], delayed(nil, int64(seconds))) {
		return command, 0
	}
	return command[prefix:], time.Duration(seconds) * time.Second
}

// readCommand reads the command of an exec hook.
func readCommand(command []string) script {
	command, delay := undelayed(command)
	steps := [][]string{command}
	if text, isShell := shellScript(command); isShell {
		steps = parseScript(text)
	}

	read := script{sleep: delay, onlySleeps: true}
	for _, step := range steps {
		if sleep, isSleep := sleepTime(step); isSleep {
			read.sleep += sleep
			continue
		}
		switch name, _ := program(step); name {
		case "set", "true", ":":
		case "echo", "printf":
			read.onlySleeps = false
		default:
			read.onlySleeps = false
			read.next = step
			return read
		}
	}
	return read
}

// program returns the name of the program that a command runs, and its arguments.
func program(command []string) (name string, args []string) {
	for i, word := range command {
		name = path.Base(word)
		if name != "env" && name != "busybox" && name != "exec" {
			return name, command[i+1:]
		}
	}
	return "", nil
}

// sleepTime reads a command such as `sleep 5`, `sleep 0.5` or `sleep 1m 30s`.
func sleepTime(command []string) (time.Duration, bool) {
	name, args := program(command)
	if name != "sleep" || len(args) == 0 {
		return 0, false
	}
	var total time.Duration
	for _, arg := range args {
		if _, err := strconv.ParseFloat(arg, 64); err == nil {
			arg += "s"
		}
		length, err := time.ParseDuration(arg)
		if err != nil || length < 0 {
			return 0, false
		}
		total = min(total+min(length, maxSleep), maxSleep)
	}
	return total, true
}

// shellScript returns the script of a command such as `bash -ec SCRIPT`.
func shellScript(command []string) (string, bool) {
	name, args := program(command)
	if !slices.Contains([]string{"sh", "ash", "bash", "dash", "ksh", "zsh"}, name) {
		return "", false
	}
	hasScript := false
	for i := 0; i < len(args); i++ {
		arg := args[i]
		switch {
		case !strings.HasPrefix(arg, "-"):
			return arg, hasScript
		case strings.HasPrefix(arg, "--"):
		default:
			hasScript = hasScript || strings.Contains(arg, "c")
			if strings.HasSuffix(arg, "o") {
				i++ // The name of an option follows.
			}
		}
	}
	return "", false
}

// parseScript returns the commands that a script runs one after the other. Whatever is not
// a plain command of fixed words, such as a loop, a pipe or a variable, appears as nil.
func parseScript(text string) [][]string {
	if len(text) > maxScriptBytes {
		return [][]string{nil}
	}
	file, err := syntax.NewParser().Parse(strings.NewReader(text), "")
	if err != nil {
		return [][]string{nil}
	}
	var commands [][]string
	for _, statement := range file.Stmts {
		commands = appendCommands(commands, statement)
	}
	return commands
}

func appendCommands(commands [][]string, statement *syntax.Stmt) [][]string {
	if statement.Background || statement.Negated || len(statement.Redirs) > 0 {
		return append(commands, nil)
	}
	switch command := statement.Cmd.(type) {
	case *syntax.BinaryCmd:
		if command.Op == syntax.AndStmt {
			return appendCommands(appendCommands(commands, command.X), command.Y)
		}
	case *syntax.CallExpr:
		return append(commands, fixedWords(command.Args))
	}
	return append(commands, nil)
}

// fixedWords returns nil if the shell would have to expand one of the words.
func fixedWords(words []*syntax.Word) []string {
	var texts []string
	for _, word := range words {
		text, fixed := fixedText(word.Parts)
		if !fixed {
			return nil
		}
		texts = append(texts, text)
	}
	return texts
}

func fixedText(parts []syntax.WordPart) (string, bool) {
	var text strings.Builder
	for _, part := range parts {
		switch part := part.(type) {
		case *syntax.Lit:
			text.WriteString(part.Value)
		case *syntax.SglQuoted:
			text.WriteString(part.Value)
		case *syntax.DblQuoted:
			inner, fixed := fixedText(part.Parts)
			if !fixed {
				return "", false
			}
			text.WriteString(inner)
		default:
			return "", false
		}
	}
	return text.String(), true
}
