// Package manual follows a page of the manual as a reader would. It saves the files that the page shows, types the
// page's commands into one bash, and checks their exit codes and their output.
//
// It reads three kinds of fenced block, and passes over all others:
//
//   - A block of any language whose first line is a comment with only a file's name, such as "# plan.yaml", is that file.
//     It is saved in the shell's working directory.
//   - In an sh block, each line is a command. A line that ends with a backslash goes on in the next line.
//   - In a console block, each command follows "$ ". The lines after a command are what it prints.
//
// A command must exit with 0. To expect another code, end the command with a comment such as "# exits 3", or show
// "$ echo $?" and the code after it.
//
// The lines that the page shows must be printed in that order, on standard output or standard error. The page may leave
// lines out. Within a line, "…" stands for any text. Durations, times of day and the width of spaces are not compared.
package manual

import (
	"regexp"
	"strconv"
	"strings"
)

// step is either a file to save or a command to type.
type step struct {
	line int

	file, text string

	command string
	code    int
	output  []string
}

var (
	fencedBlock = regexp.MustCompile("(?ms)^```(\\w*)\n(.*?)^```$")
	fileName    = regexp.MustCompile(`^# ([\w./-]+\.\w+)\n`)
	exitComment = regexp.MustCompile(`\s#.*\bexits (?:with )?(\d+)`)
	timing      = regexp.MustCompile(`\b(\d\d:\d\d:\d\d|(\d+(\.\d+)?(ms|s|m|h))+)\b`)
)

// parse returns a page's steps, in the order of the page.
func parse(page string) (steps []step) {
	for _, at := range fencedBlock.FindAllStringSubmatchIndex(page, -1) {
		language, text := page[at[2]:at[3]], page[at[4]:at[5]]
		line := 1 + strings.Count(page[:at[4]], "\n")
		if name := fileName.FindStringSubmatch(text); name != nil {
			steps = append(steps, step{line: line, file: name[1], text: text})
		} else if language == "sh" || language == "console" {
			steps = append(steps, parseCommands(text, line, language == "console")...)
		}
	}
	return steps
}

func parseCommands(block string, firstLine int, hasPrompts bool) (steps []step) {
	for i, line := range strings.Split(block, "\n") {
		command, prompted := strings.CutPrefix(line, "$ ")
		last := len(steps) - 1
		switch {
		case strings.TrimSpace(line) == "":
		case last >= 0 && strings.HasSuffix(steps[last].command, `\`):
			steps[last].command += "\n" + line
		case last >= 0 && hasPrompts && !prompted:
			steps[last].output = append(steps[last].output, line)
		default:
			steps = append(steps, step{line: firstLine + i, command: command})
		}
	}
	for i := range steps {
		if comment := exitComment.FindStringSubmatch(steps[i].command); comment != nil {
			steps[i].code, _ = strconv.Atoi(comment[1]) // the pattern takes only digits
		}
		if i > 0 && steps[i].command == "echo $?" && len(steps[i].output) == 1 {
			steps[i-1].code, _ = strconv.Atoi(steps[i].output[0]) // anything but a number fails as output
		}
	}
	return steps
}

// firstMissing returns the first of the shown lines that was not printed in its turn, or "" if all were.
func firstMissing(shown []string, printed string) string {
	lines := strings.Split(printed, "\n")
	for _, want := range shown {
		if strings.TrimSpace(want) == "…" {
			continue
		}
		pattern := regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(normalize(want)), "…", ".*") + "$")
		for found := false; !found; lines = lines[1:] {
			if len(lines) == 0 {
				return want
			}
			found = pattern.MatchString(normalize(lines[0]))
		}
	}
	return ""
}

// normalize removes from a line what differs from one run to the next.
func normalize(line string) string {
	return strings.Join(strings.Fields(timing.ReplaceAllString(line, "TIME")), " ")
}
