package api

import "time"

// MaxText is the most output text, in bytes, that is kept of one try. Together with its subject and headers, the text
// fits in one NATS message of 1 MiB.
const MaxText = 1<<20 - 4<<10

// TextConsole is the Source of a text that holds a VM's serial console.
const TextConsole = "console"

// Text is output text of one try, such as what a script printed. Secrets in it are masked.
//
// A try usually has one Text. It has another if a second copy of the worker took the try over, or if the try failed and
// the console of its VM was saved.
type Text struct {
	Run    string `json:"run"`
	Stage  string `json:"stage"`
	Target string `json:"target"`
	Try    int    `json:"try"`
	// Started is when the try began.
	Started time.Time `json:"started"`
	// Status and Reason are those of the try's result. Status is Running if the try has no result yet.
	Status Status `json:"status"`
	Reason string `json:"reason,omitempty"`
	// Service names the worker that stored the text.
	Service string `json:"service,omitempty"`
	// Source is TextConsole, or empty for text that the try's own action wrote.
	Source string `json:"source,omitempty"`
	// Cut is true if the text was longer than MaxText, so that Content is only its end.
	Cut bool `json:"cut,omitempty"`
	// Missing is true if the try had text, but the store does not hold it. Content is then empty.
	Missing bool   `json:"missing,omitempty"`
	Content string `json:"content"`
}
