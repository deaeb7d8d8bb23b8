package actions

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestLastLines(t *testing.T) {
	for output, want := range map[string]string{
		"":                                "",
		"a\r\nb\r\n\r\nc\r\n \t\r\nd\r\n": "b | c | d",
		"\x1b[31mred\xff":                 "[31mred?",
		"token_secret: abc\nfailed\n":     "(a line that may hold a secret) | failed",
	} {
		assert.Equal(t, want, lastLines(output))
	}
}
