package bustest

import (
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/internal/wire/trytext"
	"github.com/muster-fleet/muster/pkg/api"
)

// Texts returns the output texts that are stored for the try, in the order in which they were last updated.
func (o *Opened) Texts() (texts []api.Text) {
	o.b.t.Helper()
	ctx := o.b.t.Context()
	stream, err := o.b.JS.Stream(ctx, api.StreamText)
	require.NoError(o.b.t, err)
	var after uint64
	for {
		text, sequence, err := trytext.Next(ctx, stream, trytext.Subject("*", o.msg.Run, "*", "*", ">"), after)
		require.NoError(o.b.t, err)
		if sequence == 0 {
			return texts
		}
		texts, after = append(texts, text.Text), sequence
	}
}

// Text returns the content of all the try's texts.
func (o *Opened) Text() string {
	o.b.t.Helper()
	var all strings.Builder
	for _, text := range o.Texts() {
		all.WriteString(text.Content)
	}
	return all.String()
}
