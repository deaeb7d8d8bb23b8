package cli_test

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/shlex"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

func glob(t *testing.T, patterns ...string) (paths []string) {
	for _, pattern := range patterns {
		matches, _ := filepath.Glob(filepath.Join("../../..", pattern))
		require.NotEmpty(t, matches, pattern)
		paths = append(paths, matches...)
	}
	return paths
}

func blocks(text, language string) (found []string) {
	for _, m := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(text, -1) {
		found = append(found, m[1])
	}
	return found
}

// commands returns the words of each line in a page's shell blocks.
func commands(t *testing.T, page string) (lines [][]string) {
	for line := range strings.Lines(strings.ReplaceAll(strings.Join(blocks(read(t, page), "sh"), ""), "\\\n", "")) {
		if words, err := shlex.Split(line); err == nil && len(words) > 0 {
			lines = append(lines, words)
		}
	}
	return lines
}

func TestTheManualsCommandsExistAndItsLinksLead(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	for _, page := range glob(t, "*.md", "docs/*.md", "docs/*/*.md", "docs/reference/actions/*.md", "lab/*.md") {
		for _, words := range commands(t, page) {
			if words[0] == "muster" && words[1] != "reclass" { // which has flags of its own
				help := u.exits(0, append(words[1:], "--help")...).out.String()
				assert.Contains(t, help, "muster "+words[1], page)
			}
		}
		for _, link := range regexp.MustCompile(`]\(([^):#]*)#?([^):]*)\)`).FindAllStringSubmatch(read(t, page), -1) {
			path := filepath.Join(filepath.Dir(page), link[1])
			if link[1] == "" {
				path = page
			}
			if _, err := os.Stat(path); assert.NoError(t, err, page) && link[2] != "" {
				assert.Contains(t, anchors(read(t, path)), link[2], "%s links to %s", page, path)
			}
		}
	}
}

func anchors(page string) (found []string) {
	for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)`).FindAllStringSubmatch(page, -1) {
		kept := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(heading[1]), "")
		found = append(found, strings.ReplaceAll(kept, " ", "-"))
	}
	return found
}

func TestEveryExamplePlanIsRehearsed(t *testing.T) {
	t.Parallel()
	for _, path := range glob(t, "examples/*.yaml", "examples/*/*.yaml") {
		needsItsWorker := strings.Contains(path, "examples/worker/") // lab/outside builds that, and rehearses the plan
		needsASite := strings.Contains(path, "examples/sites/")      // see TestOnePlanServesTwoSites
		if strings.Contains(read(t, path), "\nstages:") && !needsItsWorker && !needsASite {
			newUser(t).exits(0, "rehearse", path)
		}
	}
}

// lab/kayobe tests the example with Kayobe itself.
func TestWithoutAnsibleTheKayobeExampleRehearsesOnMadeUpVMs(t *testing.T) {
	t.Parallel()
	u, plan := newUser(t), "../../../examples/kayobe/infra-vms.yaml"
	u.exits(0, "validate", plan)
	assert.Contains(t, u.exits(3, "rehearse", plan, "--fail", "vms-parent02").out.String(), "1 of 3 targets lost")
}
