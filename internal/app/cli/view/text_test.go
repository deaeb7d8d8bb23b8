package view

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestFoldKeepsNamesWholeAndLeavesAPipesLinesAlone(t *testing.T) {
	const line = "  ready  kvm-02.dc1.example failed in time"
	assert.Equal(t, "  ready\n> kvm-02.dc1.example\n> failed in time", fold(line, "> ", 16))
	assert.Equal(t, line, fold(line, "> ", len(line)))
	assert.Equal(t, line, fold(line, "> ", 0))
}
