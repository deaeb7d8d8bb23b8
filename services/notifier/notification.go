package notifier

import (
	"crypto/sha256"
	"fmt"
	"strconv"
	"time"

	"github.com/muster-fleet/muster/internal/service/settings"
	"github.com/muster-fleet/muster/pkg/api"
)

const (
	typePrefix = "muster.run."
	// maxLossesListed is how many targets a notification of losses names.
	maxLossesListed = 20
	// maxMessage limits a run's or a target's message, in bytes.
	maxMessage = 500
)

// notification is a CloudEvent, in the JSON format of version 1.0.
type notification struct {
	SpecVersion string    `json:"specversion"`
	ID          string    `json:"id"`
	Source      string    `json:"source"`
	Type        string    `json:"type"`
	Subject     string    `json:"subject"`
	Time        time.Time `json:"time"`
	ContentType string    `json:"datacontenttype"`
	Data        details   `json:"data"`
}

// details describes the run, and has one of the last three fields.
type details struct {
	Run       string            `json:"run"`
	Name      string            `json:"name,omitempty"`
	Check     bool              `json:"check"`
	RetryOf   string            `json:"retry_of,omitempty"`
	Started   time.Time         `json:"started,omitzero"`
	StartedBy string            `json:"started_by,omitempty"`
	Reason    string            `json:"reason,omitempty"`
	Labels    map[string]string `json:"labels,omitempty"`

	Finished *verdict  `json:"finished,omitempty"`
	Approval *approval `json:"approval,omitempty"`
	Lost     *losses   `json:"lost,omitempty"`
}

type verdict struct {
	Status       api.Status `json:"status"`
	Message      string     `json:"message,omitempty"`
	Total        int        `json:"total"`
	Lost         int        `json:"lost"`
	OutOfService int        `json:"out_of_service"`
}

type approval struct {
	api.Approval
	// Open is false if the request is known to have been answered or withdrawn by the time of the delivery.
	Open bool `json:"open"`
}

// losses are the targets that a run has lost since its last notification of losses.
type losses struct {
	Count int    `json:"count"`
	First []loss `json:"first"`
}

type loss struct {
	Target  string    `json:"target"`
	Stage   string    `json:"stage"`
	Time    time.Time `json:"time"`
	Reason  string    `json:"reason,omitempty"`
	Message string    `json:"message,omitempty"`
}

func (l *losses) add(rec api.Record) {
	l.Count++
	if len(l.First) < maxLossesListed {
		message := api.Clip(rec.Result.Message, maxMessage)
		l.First = append(l.First, loss{rec.Target, rec.Stage, rec.Time, rec.Result.Reason, message})
	}
}

// newNotification returns a notification about a run. Its id follows from the run's id, the time and what. The time tells
// two runs with the same id apart.
func newNotification(event string, r *api.Report, at time.Time, what string) notification {
	id := sha256.Sum256(fmt.Appendf(nil, "%s %s %d %s", event, r.Run, at.UnixNano(), what))
	return notification{
		SpecVersion: "1.0", ID: fmt.Sprintf("%x", id[:16]), Source: "/muster", Type: typePrefix + event, Subject: r.Run,
		Time: at, ContentType: "application/json",
		Data: details{
			Run: r.Run, Name: r.Name, Check: r.Check, RetryOf: r.RetryOf, Started: r.Started, StartedBy: r.StartedBy,
			Reason: r.Reason, Labels: r.Labels,
		},
	}
}

func finishedNotification(rec api.Record) notification {
	r := rec.Summary
	n := newNotification(settings.EventFinished, r, rec.Time, "")
	n.Data.Finished = &verdict{rec.Status, api.Clip(rec.Message, maxMessage), r.Total, r.Lost, r.OutOfService.Count}
	return n
}

func approvalNotification(rec api.Record, r *api.Report) notification {
	n := newNotification(settings.EventApproval, r, rec.Time, strconv.Itoa(rec.Approval.Request))
	n.Data.Approval = &approval{Approval: *rec.Approval, Open: true}
	return n
}

func lostNotification(l *losses, r *api.Report) notification {
	n := newNotification(settings.EventLost, r, l.First[0].Time, l.First[0].Target)
	n.Data.Lost = l
	return n
}
