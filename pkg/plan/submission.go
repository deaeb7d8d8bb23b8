package plan

import (
	"errors"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/internal/text/yamldoc"
	"github.com/muster-fleet/muster/pkg/api"
)

// Submission is everything that a run's plan was built from. The run's first record keeps it, so that a retry can build the
// plan again with a correction.
type Submission struct {
	Text string `json:"text"`
	// Options holds those of the first run, and then those of each correction.
	Options []api.Options `json:"options,omitempty"`
	// Answers holds the targets that each source gave, by the source's kind, backend and query.
	Answers map[string][]api.Found `json:"answers,omitempty"`
	// Subsets and Files are as in api.Attachments.
	Subsets map[string][]string `json:"subsets,omitempty"`
	Files   map[string]string   `json:"files,omitempty"`
}

// Submission returns what the plan was built from. attached is the value that Build was given.
func (d *Document) Submission(built *Plan, attached api.Attachments) *Submission {
	s := &Submission{
		Text: withoutSecretComments(string(d.text)), Answers: built.answers, Subsets: attached.Subsets, Files: attached.Files,
	}
	for _, o := range d.options {
		o.VarFiles = slices.Clone(o.VarFiles)
		for i, file := range o.VarFiles {
			o.VarFiles[i].Text = withoutSecretComments(file.Text)
		}
		o.Set = slices.Clone(o.Set)
		for i, override := range o.Set {
			key, value, _ := strings.Cut(override, "=")
			o.Set[i] = key + "=" + withoutSecretComments(value)
		}
		if len(o.Set)+len(o.Vars)+len(o.VarFiles) > 0 {
			s.Options = append(s.Options, o)
		}
	}
	return s
}

// Correct reads a corrected plan. The earlier options apply first, and then the given ones. If text is nil, the plan keeps
// its text.
func (s *Submission) Correct(filename string, text []byte, options api.Options) (*Document, error) {
	if text == nil && s.Text == "" {
		return nil, errors.New("an older muster started this run, and did not keep the plan's text; give the plan with --plan")
	}
	if text == nil {
		text = []byte(s.Text)
	}
	return Read(filename, text, append(slices.Clip(s.Options), options)...)
}

// withoutSecretComments returns a valid YAML text without any of its comments, if one of them looks like a secret. The
// parser refuses secrets only in values, and viewers can read a run's log.
func withoutSecretComments(text string) string {
	var comments strings.Builder
	for line := range strings.Lines(text) {
		_, comment, _ := strings.Cut(line, "#")
		comments.WriteString(comment)
	}
	if !scanForSecret(comments.String()) {
		return text
	}
	root, _ := yamldoc.Read([]byte(text))
	if root == nil {
		return "null"
	}
	dropComments(root)
	data, _ := yaml.Marshal(root) // cannot fail: the nodes came from the parser
	return string(data)
}

func dropComments(n *yaml.Node) {
	n.HeadComment, n.LineComment, n.FootComment = "", "", ""
	if n.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0 {
		n.Style = yaml.DoubleQuotedStyle // the library does not write every block of text back exactly
	}
	for _, child := range n.Content {
		dropComments(child)
	}
}
