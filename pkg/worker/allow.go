package worker

import (
	"context"
	"maps"
	"slices"
	"strings"

	"github.com/muster-fleet/muster/internal/wire/task"

	"github.com/muster-fleet/muster/internal/service/allow"
)

// Allow returns nil if Config.Allow lets plans have something. A Func that returns its error, wrapped or not, fails the
// try at once, also under --check. The worker itself asks about actions, sources and references.
func (w *Worker) Allow(kind, name string) error {
	if w.cfg.Allow == nil {
		return nil
	}
	if err := w.cfg.Allow(kind, name); err != nil {
		return allow.Refusal("%s: %v", w.name(), err)
	}
	return nil
}

// vet answers for a whole plan before it starts, so that its last stage does not meet a refusal an hour later.
func (w *Worker) vet(_ context.Context, question task.AllowQuestion) (any, error) {
	const shown = 3
	var refusals []string
	for _, kind := range slices.Sorted(maps.Keys(question)) {
		for _, name := range question[kind] {
			if err := w.Allow(kind, name); err != nil {
				refusals = append(refusals, err.Error())
			}
		}
	}
	switch n := len(refusals); {
	case n > shown:
		return nil, allow.Refusal("%s\nand %d more", strings.Join(refusals[:shown], "\n"), n-shown)
	case n > 0:
		return nil, allow.Refusal("%s", strings.Join(refusals, "\n"))
	}
	return struct{}{}, nil
}
