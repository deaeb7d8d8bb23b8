package plan

import (
	"cmp"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
)

var (
	// closedText matches a query's strings that have their closing quote, and its comments.
	closedText = regexp.MustCompile(`"(\\.|[^"\\])*"|'(\\.|[^'\\])*'|` + "`[^`]*`|#.*")
	queryWord  = regexp.MustCompile(`^[\w.:]+$`)
)

// checkQuery refuses a ${{ }} that could change the structure of a query. A plainWord cannot end a quoted string. Outside
// quotes, though, a word such as web-1 would be a subtraction. So only a variable may stand there, whose value is known
// now and can be checked for operators.
func (p *parser) checkQuery(n *yaml.Node, key string) {
	parts := p.templates[n]
	if parts == nil {
		parts = p.filled[n].parts
	}
	before := ""
	for _, piece := range parts {
		name := cmp.Or(piece.Path, piece.Variable)
		if name != "" && !queryWord.MatchString(piece.Text) && !endsInString(before) {
			p.fail(n, `%s: put %s in quotes, as in {instance="${{ %[2]s }}"}, so that its value cannot change the query`, key, name)
			return
		}
		before += cmp.Or(piece.Text, "x")
	}
}

func endsInString(query string) bool {
	return strings.ContainsAny(closedText.ReplaceAllString(query, ""), "\"'`")
}
