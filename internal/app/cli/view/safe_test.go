package view

import (
	"bytes"
	"encoding/json"
	"encoding/xml"
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/rs/zerolog"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/pkg/api"
)

const controls = "\x1b\r\x7f\u0085\u009b\u061c\u200e\u200f\u2028\u2029" +
	"\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"

// poisoned returns a value that has the control characters in every text but its statuses, and one entry in every list.
func poisoned[T any](status api.Status) (value T) {
	var fill func(v reflect.Value)
	fill = func(v reflect.Value) {
		switch kind := v.Kind(); {
		case !v.CanSet():
		case v.Type() == reflect.TypeFor[api.Status]():
			v.SetString(string(status))
		case kind == reflect.String:
			v.SetString("a" + controls + "z")
		case kind == reflect.Int:
			v.SetInt(2)
		case kind == reflect.Pointer:
			v.Set(reflect.New(v.Type().Elem()))
			fill(v.Elem())
		case kind == reflect.Slice:
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
			fill(v.Index(0))
		case kind == reflect.Struct:
			for i := range v.NumField() {
				fill(v.Field(i))
			}
		case v.Type() == reflect.TypeFor[map[string]any]():
			v.Set(reflect.ValueOf(map[string]any{controls: []any{controls}}))
		}
	}
	fill(reflect.ValueOf(&value).Elem())
	return value
}

func TestNoFieldBringsAControlCharacterIntoAView(t *testing.T) {
	for _, status := range []api.Status{api.Running, api.Succeeded, api.Failed, api.Skipped, api.SetAside} {
		report := poisoned[*api.Report](status)
		report.Check, report.Stages[0].Targets[0].Changed = true, true
		block, plain := report.Stages[0], report.Stages[0]
		block.Block, plain.Block, plain.Stages = "", "", nil
		report.Stages = append(report.Stages, block, plain)
		var out bytes.Buffer
		screen := NewScreen(&out, func(string) string { return "" })
		for name, show := range map[string]func(){
			"summary":  func() { Summary(&out, report, controls, false) },
			"why":      func() { Why(&out, report, poisoned[*api.Why](status), false) },
			"runs":     func() { Runs(&out, []api.Report{*report}) },
			"hosts":    func() { Hosts(&out, poisoned[[]api.Host](status)) },
			"history":  func() { History(&out, poisoned[[]api.HistoryEntry](status)) },
			"findings": func() { Findings(&out, poisoned[[]api.Finding](status), "", nil, false) },
			"junit":    func() { require.NoError(t, JUnit(&out, report, controls)) },
			"markdown": func() { require.NoError(t, Markdown(&out, report, controls)) },
			"json":     func() { require.NoError(t, JSON(&out, report)) },
			"say":      func() { screen.Say("%s", controls) },
			"log": func() {
				log := screen.Logger(zerolog.InfoLevel)
				log.Warn().Err(errors.New(controls)).Str("one", controls).Strs("all", []string{controls}).Msg(controls)
			},
			"progress": func() {
				progress := NewProgress(screen, report)
				for _, kind := range []string{
					api.KindAgain, api.KindEnded, api.KindRetried, api.KindStopping, api.KindNote,
					api.KindApproval, api.KindApproved,
				} {
					record := poisoned[api.Record](status)
					record.Kind = kind
					progress.Record(record)
					progress.Record(api.Record{Kind: kind})
				}
				progress.verbose, progress.countsLogged = false, time.Time{}
				progress.Counts(report)
			},
		} {
			out.Reset()
			show()
			assert.NotEmpty(t, out.String(), name)
			assert.False(t, strings.ContainsAny(out.String(), controls), "%s: %q", name, &out)
		}
		out.Reset()
		require.NoError(t, JSON(&out, report))
		var decoded api.Report
		require.NoError(t, json.Unmarshal(out.Bytes(), &decoded))
		assert.Equal(t, poisoned[*api.Report](status).Stages[0].Targets[0].Changes, decoded.Stages[0].Targets[0].Changes)
	}
}

func TestAReasonAndLabelsStayTextInAReport(t *testing.T) {
	report := &api.Report{
		Run: "job", Status: api.Succeeded, StartedBy: "ci_1", Reason: "</system-out>\n# [a](b) & @all",
		Labels: map[string]string{"ticket": "<img>|`"},
	}
	var markdown, junit bytes.Buffer
	require.NoError(t, Markdown(&markdown, report, ""))
	assert.Regexp(t, `\nStarted by ci\\_1\. Reason\\: "\\</system-out\\>.+\\# \\\[a\\\]\(b\) \\& \\@all"`, markdown.String())
	assert.Contains(t, markdown.String(), "ticket=\\<img\\>\\|\\`.\n")

	require.NoError(t, JUnit(&junit, report, ""))
	var parsed struct {
		Output string `xml:"testsuite>testcase>system-out"`
	}
	require.NoError(t, xml.Unmarshal(junit.Bytes(), &parsed))
	assert.Contains(t, parsed.Output, `Reason: "</system-out>\n# [a](b) & @all". Labels: ticket=<img>|`)
}

func TestARunWithoutItsRecordsIsShownAsWhatItIs(t *testing.T) {
	for status, want := range map[api.Status]string{
		api.SetAside: "Run job: set_aside. It has no verdict, and cannot be retried.",
		api.Failed:   "Run job: failed. The records of its stages were lost.",
	} {
		report := &api.Report{Run: "job", Status: status, Message: "message 7 is missing"}
		var summary, why, junit, markdown, runs bytes.Buffer
		Summary(&summary, report, "", false)
		Why(&why, report, &api.Why{Run: "job", Status: status, Message: report.Message}, false)
		require.NoError(t, JUnit(&junit, report, ""))
		require.NoError(t, Markdown(&markdown, report, ""))
		for _, text := range []string{summary.String(), why.String(), junit.String(), markdown.String()} {
			assert.Contains(t, strings.NewReplacer(`\`, "", "\n\nIt", ". It", "\n\nThe", ". The").Replace(text), want)
			assert.Contains(t, text, report.Message)
			assert.NotRegexp(t, `(?i)stage +\|? *action|0 targets|Nothing has failed`, text)
		}
		assert.Contains(t, junit.String(), `<testsuites name="muster" tests="1" failures="1"`)
		assert.True(t, IsReport(junit.Bytes()) && IsReport(markdown.Bytes()))
		Runs(&runs, []api.Report{*report})
		assert.Regexp(t, `\njob +- +`+string(status)+` .* - +- +-\n`, runs.String())
	}
}
