package api

// ShowRequest asks what a run was started with.
type ShowRequest struct {
	Run    string `json:"run"`
	Offset int    `json:"offset,omitempty"` // 0, or the Next of the previous page
}

// Submitted answers a ShowRequest. For a retry with a correction, it holds the corrected plan.
type Submitted struct {
	Run string `json:"run"`
	// Plan is the plan's text. A long text comes in pages, and only the first page has the fields that follow Next.
	Plan string `json:"plan"`
	Next int    `json:"next,omitempty"`
	// Options holds those of the line's first run, and then those of each correction.
	Options []Options `json:"options,omitempty"`
	// Limit and Check are those of the line's first run. A limit is cut to 4 KiB.
	Limit string `json:"limit,omitempty"`
	Check bool   `json:"check,omitempty"`
}
