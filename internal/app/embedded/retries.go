package embedded

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/google/renameio/v2"

	"github.com/muster-fleet/muster/pkg/api"
)

const retryChainFile = "line.json"

// RetryChain lists the earlier runs that a store's run is a retry of. If run c retries b, and b retries a, then the chain
// of c holds a and b.
//
// The chain repeats what the store's log says, so that a run's retries can be found without opening every store. A chain
// lists only earlier runs, so deleting any store leaves the other chains valid.
type RetryChain struct {
	// Started is when the store's own run started.
	Started time.Time `json:"started,omitzero"`
	// Earlier holds the start time of each earlier run, by id. The time is needed because an id can be used again after
	// its store has been deleted.
	Earlier map[string]time.Time `json:"earlier,omitempty"`
}

// RetryChainOf returns the chain of the run with the given id. runs are all the runs in that run's store.
func RetryChainOf(id string, runs []api.Report) RetryChain {
	byID := map[string]api.Report{}
	for _, run := range runs {
		byID[run.Run] = run
	}
	chain := RetryChain{Started: byID[id].Started, Earlier: map[string]time.Time{}}
	for range runs {
		earlier, found := byID[byID[id].RetryOf]
		if !found {
			break
		}
		chain.Earlier[earlier.Run] = earlier.Started
		id = earlier.Run
	}
	return chain
}

// SaveRetryChain writes the chain of the store's run into the store.
func (s Store) SaveRetryChain(chain RetryChain) error {
	data, _ := json.Marshal(chain) // cannot fail
	if err := renameio.WriteFile(s.path(retryChainFile), data, 0o600); err != nil {
		return fmt.Errorf("write to the store %s: %w", s, err)
	}
	return nil
}

// RetryChains holds the chain of each run that has a store, by run id.
type RetryChains map[string]RetryChain

// ReadRetryChains returns the chains that are saved in the runs' stores. unsaved lists the runs whose stores have no
// readable chain. It leaves out stores that were created more than a day before since, because those cannot hold a retry
// of a run that started at that time.
func ReadRetryChains(dataDir string, since time.Time) (chains RetryChains, unsaved []string) {
	const maxClockError = 24 * time.Hour
	chains = RetryChains{}
	for id, created := range creationTimes(dataDir) {
		var chain RetryChain
		data, err := os.ReadFile(RunStore(dataDir, id).path(retryChainFile))
		if err == nil {
			err = json.Unmarshal(data, &chain)
		}
		if err == nil {
			chains[id] = chain
		} else if created.After(since.Add(-maxClockError)) {
			unsaved = append(unsaved, id)
		}
	}
	return chains, unsaved
}

// RetriesOf returns the ids of a run's retry, of the retry of that retry, and so on up to the newest. If a run was
// retried more than once, RetriesOf follows the branch whose last run started most recently.
func (chains RetryChains) RetriesOf(run *api.Report) []string {
	descendants, wasRetried := map[string]bool{}, map[string]bool{}
	for id, chain := range chains {
		if started, found := chain.Earlier[run.Run]; found && started.Equal(run.Started) {
			descendants[id] = true
			for earlier := range chain.Earlier {
				wasRetried[earlier] = true
			}
		}
	}
	ids := slices.Sorted(maps.Keys(descendants))
	branchTips := slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return wasRetried[id] })
	if len(branchTips) == 0 {
		return nil
	}
	newest := slices.MaxFunc(branchTips, func(a, b string) int { return chains[a].Started.Compare(chains[b].Started) })
	ids = slices.DeleteFunc(ids, func(id string) bool { return id != newest && chains[newest].Earlier[id].IsZero() })
	slices.SortFunc(ids, func(a, b string) int { return cmp.Compare(len(chains[a].Earlier), len(chains[b].Earlier)) })
	return ids
}
