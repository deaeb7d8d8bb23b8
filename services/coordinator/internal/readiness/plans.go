package readiness

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/muster-fleet/muster/internal/wire/facts"
	"github.com/muster-fleet/muster/internal/wire/started"
	"github.com/muster-fleet/muster/internal/wire/store"
	"github.com/muster-fleet/muster/internal/wire/task"
	"github.com/muster-fleet/muster/pkg/api"
)

const startedRecords = "muster.run.*." + api.KindStarted

// plans knows the hosts and workers of the runs in the log. It reads a run's plan once, when hosts are next asked for.
type plans struct {
	mu    sync.Mutex
	after uint64              // the sequence of the last started record that was read
	runs  map[string]*planned // by the subject of the started record
}

type planned struct {
	targets map[string]target
	workers map[string]need
}

// target is a host as the newest run that targets it describes it.
type target struct {
	Name, Address, Parent string
	run                   string
	sequence              uint64
}

// need says that a run has needed a worker since some time.
type need struct {
	noun  string
	since time.Time
}

// start is the part of a run's started record that the view needs.
type start struct {
	Only []int
	Plan struct {
		Targets []target
		Stages  []struct {
			Action, Via string
			Targets     []int
		}
	}
}

// nouns maps the prefix of an action's name to the noun of its worker.
var nouns = map[string]string{"maas": api.NounMachine, "vm": api.NounVM, "salt": api.NounMinion}

// read returns the hosts and workers of all runs that have not been purged.
func (p *plans) read(ctx context.Context, js jetstream.JetStream) (planned, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if err := p.catchUp(ctx, js); err != nil {
		return planned{}, fmt.Errorf("read the runs' targets: %w", err)
	}
	all := planned{map[string]target{}, map[string]need{}}
	for _, run := range p.runs {
		for name, t := range run.targets {
			if t.sequence > all.targets[name].sequence {
				all.targets[name] = t
			}
		}
		for worker, n := range run.workers {
			if other, ok := all.workers[worker]; !ok || n.since.Before(other.since) {
				all.workers[worker] = n
			}
		}
	}
	return all, nil
}

func (p *plans) catchUp(ctx context.Context, js jetstream.JetStream) error {
	info, err := store.Info(ctx, js, api.StreamLog, startedRecords)
	if err != nil {
		return err
	}
	if p.runs == nil {
		p.runs = map[string]*planned{}
	}
	maps.DeleteFunc(p.runs, func(subject string, _ *planned) bool { return info.State.Subjects[subject] == 0 })
	log, err := js.Stream(ctx, api.StreamLog)
	if err != nil {
		return err
	}
	for {
		m, err := log.GetMsg(ctx, p.after+1, jetstream.WithGetMsgSubject(startedRecords))
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return nil
		}
		if err != nil {
			return err
		}
		run := strings.Split(m.Subject, ".")[2]
		s, err := started.Read[start](ctx, js, run)
		if err == nil {
			p.runs[m.Subject] = s.planned(run, m.Sequence, m.Time)
		} else if _, err := log.Info(ctx); err != nil { // a damaged or purged run is skipped, but not for a fault of the bus
			return err
		}
		p.after = m.Sequence
	}
}

// planned returns a run's hosts and workers. A target that only Kubernetes or the model knows is not a host.
func (s *start) planned(run string, sequence uint64, began time.Time) *planned {
	p := &planned{map[string]target{}, map[string]need{}}
	for _, stage := range s.Plan.Stages {
		prefix, _, _ := strings.Cut(stage.Action, ".")
		if noun := nouns[prefix]; noun != "" {
			p.workers[task.Worker(facts.Services[noun], cmp.Or(stage.Via, task.DefaultBackend))] = need{noun, began}
		}
		if prefix == "" || prefix == "k8s" || prefix == "reclass" {
			continue
		}
		for _, i := range stage.Targets {
			if _, selected := slices.BinarySearch(s.Only, i); i >= 0 && i < len(s.Plan.Targets) && (selected || len(s.Only) == 0) {
				t := s.Plan.Targets[i]
				t.run, t.sequence = run, sequence
				p.targets[t.Name] = t
			}
		}
	}
	return p
}
