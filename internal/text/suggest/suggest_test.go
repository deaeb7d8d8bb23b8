package suggest_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/muster-fleet/muster/internal/text/suggest"
)

func TestNearest(t *testing.T) {
	valid := []string{"name", "retries", "retry_delay", "max_fail_percentage", "Ready"}
	for word, want := range map[string]string{
		"retrys": "retries", "READY": "Ready", "max_fail": "max_fail_percentage", "naem": "name",
		"retry_delay" + strings.Repeat("é", 1<<20): "retry_delay",
	} {
		assert.Equal(t, `; did you mean "`+want+`"?`, suggest.Nearest(word, valid))
	}
	for _, word := range []string{"", "x", "hosts", "percentage_lost"} {
		assert.Equal(t, "; the choices are name, retries, retry_delay, max_fail_percentage, Ready.", suggest.Nearest(word, valid))
		assert.Empty(t, suggest.Nearest(word, slices.Repeat(valid, 5)), "too many to list")
	}
	assert.Empty(t, suggest.Nearest("word", nil))
}
