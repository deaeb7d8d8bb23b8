package main

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestThePageHasNotDrifted(t *testing.T) {
	written, err := os.ReadFile("../../" + path)
	require.NoError(t, err)
	assert.Equal(t, string(generate()), string(written), "%s is out of date; run `make reference`", path)
}
