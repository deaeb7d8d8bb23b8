package manual

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAPageGivesItsFilesAndCommands(t *testing.T) {
	page := strings.ReplaceAll(`Some prose.
~~~yaml
# plan.yaml
name: a
~~~
~~~yaml
name: only an excerpt
~~~
~~~sh
one \
  --flag   # exits 3
two
~~~
~~~console
$ three
printed
$ echo $?
1
~~~
`, "~", "`")
	assert.Equal(t, []step{
		{line: 3, file: "plan.yaml", text: "# plan.yaml\nname: a\n"},
		{line: 10, command: "one \\\n  --flag   # exits 3", code: 3},
		{line: 12, command: "two"},
		{line: 15, command: "three", code: 1, output: []string{"printed"}},
		{line: 17, command: "echo $?", output: []string{"1"}},
	}, parse(page))
}

func TestShownLinesMustBePrintedWholeAndInOrder(t *testing.T) {
	const printed = "12:00:01 started\nweb1   ok\nweb2   failed\nended after 1m2.5s\n"
	for shown, missing := range map[string]string{
		"09:30:00 started|…|web2 failed|ended after 40ms": "",
		"web1 …|… failed":                                 "",
		"web2 ok":                                         "web2 ok",
		"web1":                                            "web1",
		"web2 failed|web1 ok":                             "web1 ok",
		"web1 ok|web1 ok":                                 "web1 ok",
	} {
		assert.Equal(t, missing, firstMissing(strings.Split(shown, "|"), printed), shown)
	}
}
