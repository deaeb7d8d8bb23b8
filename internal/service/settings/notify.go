package settings

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/muster-fleet/muster/pkg/action"
)

const (
	notifyKey   = "notify"
	maxWebhooks = 10
)

// The events that a webhook can ask for.
const (
	EventFinished = "finished"
	EventApproval = "approval"
	EventLost     = "lost"
)

// The formats of a webhook.
const (
	FormatCloudEvents = "cloudevents"
	FormatSlack       = "slack"
)

// Webhook is an entry of the setting `notify`.
type Webhook struct {
	// Number is the entry's place in the list, counted from 1. Messages call a webhook by it, because the URL is a secret.
	Number int
	URL    string
	Events []string
	Format string
}

// settings returns the keys of an entry. No error quotes a value, since the user may have put the URL under any key.
func (w *Webhook) settings() []setting {
	return []setting{
		{key: "url", isSecret: true, set: func(value string) error {
			w.URL = strings.TrimSpace(value)
			u, err := url.Parse(w.URL)
			if err != nil || u.Hostname() == "" || (u.Scheme != "https" && u.Scheme != "http") || strings.Contains(w.URL, " ") {
				return errors.New("must be one URL that starts with https:// or http://")
			}
			return nil
		}},
		{key: "events", isList: true, set: func(value string) error {
			w.Events = action.SplitList(strings.ToLower(value))
			isUnknown := func(event string) bool { return !slices.Contains(allEvents(), event) }
			if len(w.Events) == 0 || slices.ContainsFunc(w.Events, isUnknown) {
				return errors.New("must list one or more of finished, approval and lost")
			}
			return nil
		}},
		{key: "format", set: func(value string) error {
			w.Format = strings.ToLower(strings.TrimSpace(value))
			if w.Format != FormatCloudEvents && w.Format != FormatSlack {
				return errors.New("must be cloudevents or slack")
			}
			return nil
		}},
	}
}

func allEvents() []string { return []string{EventFinished, EventApproval, EventLost} }

func webhookPrefix(number int) string { return fmt.Sprintf("%s.%d.", notifyKey, number) }

// readWebhooks stores the values of the list `notify`, under keys such as "notify.1.url".
func (f *file) readWebhooks(list *yaml.Node, origin string) error {
	if list.Kind != yaml.SequenceNode || len(list.Content) > maxWebhooks {
		return fmt.Errorf("%s must be a list of at most %d webhooks, such as [{url_file: webhook-url}]", origin, maxWebhooks)
	}
	entryKeys := new(Webhook).settings()
	f.all = append(f.all, entryKeys...)
	for i, entry := range list.Content {
		prefix := webhookPrefix(i + 1)
		if err := f.read(entry, prefix, keys(entryKeys)); err != nil {
			return err
		}
		f.values[prefix] = value{origin: fmt.Sprintf("%s:%d", f.name, entry.Line), given: true}
	}
	return nil
}

// loadWebhooks sets s.Notify. A variable such as MUSTER_NOTIFY_2_URL sets a key of the second entry, which need not be in
// the file. The first entry's variables may leave the number out.
func (s *Settings) loadWebhooks(env environment, file *file) error {
	if file.values[notifyKey].given {
		s.Notify = []Webhook{}
	}
	variables := func(prefix string) source { return func(key string) value { return env.source(prefix + key) } }
	for number := 1; number <= maxWebhooks; number++ {
		prefix := webhookPrefix(number)
		sources := []source{variables(prefix), file.under(prefix)}
		if number == 1 {
			sources = slices.Insert(sources, 1, variables(notifyKey+"."))
		}
		w, origin := Webhook{Number: number, Events: allEvents(), Format: FormatCloudEvents}, file.values[prefix].origin
		for _, setting := range w.settings() {
			for _, lookUp := range sources {
				if v := lookUp(setting.key); v.given {
					origin = cmp.Or(origin, v.origin)
					if err := v.refuseEmpty(); err != nil {
						return err
					}
				}
			}
			if _, err := setting.load(env.get("HOME"), sources...); err != nil {
				return err
			}
		}
		isSame := func(other Webhook) bool { return other.URL == w.URL }
		switch {
		case slices.ContainsFunc(s.Notify, isSame):
			return fmt.Errorf("%s: webhook %d repeats an earlier one; list all its events in one entry", cmp.Or(origin, notifyKey),
				number)
		case w.URL != "":
			s.Notify = append(s.Notify, w)
		case origin != "":
			return fmt.Errorf("%s: webhook %d needs url, url_file or %s", origin, number, variable(prefix+"url"))
		}
	}
	return nil
}
