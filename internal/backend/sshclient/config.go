package sshclient

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/google/shlex"
	"github.com/kevinburke/ssh_config"

	"github.com/muster-fleet/muster/internal/text/textfile"
)

const maxConfigMiB = 16

var lineEnd = regexp.MustCompile(`\r\n?`)

// directive is one line of a configuration file.
type directive struct {
	keyword string // as it is written
	key     string // the keyword in lower case
	args    []string
	place   string // FILE:LINE
}

func (d directive) errorf(format string, args ...any) error {
	return failure(ErrConfig, "%s: %s %s", d.place, d.keyword, fmt.Sprintf(format, args...))
}

// The library parses a file, but is not left to decide which lines apply. It refuses most forms of Match, which are in
// the stock files of some systems, and it reads a "?" differently from OpenSSH. A prefix makes it return the lines that
// structure a file as plain directives.
const plainPrefix = "_"

var structuringLine = regexp.MustCompile(`(?im)^[ \t]*(host|match|include)\b`)

// The library would also take a "#" within a word for the start of a comment, so a NUL stands in for it meanwhile.
var hashInWord = regexp.MustCompile(`([^\s#])#`)

// forSplitting puts such a "#" back. It also doubles each backslash that escapes nothing in OpenSSH, as in DOMAIN\user.
var forSplitting = strings.NewReplacer("\x00", "#", `\\`, `\\`, `\"`, `\"`, `\'`, `\'`, `\ `, `\ `, `\`, `\\`)

// readConfig returns the directives of one file, in order.
func readConfig(path string) (directives []directive, err error) {
	text, err := textfile.Read(path, maxConfigMiB)
	if err != nil {
		return nil, err
	}
	text = lineEnd.ReplaceAll(text, []byte("\n"))
	text = hashInWord.ReplaceAll(structuringLine.ReplaceAll(text, []byte(plainPrefix+"$1")), []byte("$1\x00"))
	parsed, err := ssh_config.DecodeBytes(append(text, '\n'))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	for _, node := range parsed.Hosts[0].Nodes {
		line, isDirective := node.(*ssh_config.KV)
		if !isDirective {
			continue
		}
		keyword := strings.TrimPrefix(line.Key, plainPrefix)
		d := directive{keyword: keyword, key: strings.ToLower(keyword), place: fmt.Sprintf("%s:%d", path, line.Pos().Line)}
		// Only String has the value with all its quotes. The split also removes a comment.
		line.Key = ""
		d.args, err = shlex.Split(forSplitting.Replace(strings.TrimLeft(line.String(), " =")))
		if (err != nil || len(d.args) == 0) && isRelevant(d.key) {
			return nil, d.errorf("has no value, or a quote that is not closed")
		}
		directives = append(directives, d)
	}
	return directives, nil
}
