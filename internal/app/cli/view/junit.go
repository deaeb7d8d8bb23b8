package view

import (
	"cmp"
	"encoding/xml"
	"io"
	"strings"
	"time"

	"github.com/muster-fleet/muster/internal/text/printable"
	"github.com/muster-fleet/muster/pkg/api"
)

type junitCounts struct {
	Name     string  `xml:"name,attr"`
	Tests    int     `xml:"tests,attr"`
	Failures int     `xml:"failures,attr"`
	Errors   int     `xml:"errors,attr"`
	Skipped  int     `xml:"skipped,attr"`
	Time     float64 `xml:"time,attr"`
}

type junitSuite struct {
	junitCounts
	Cases []junitCase `xml:"testcase"`
}

type junitCase struct {
	Class   string        `xml:"classname,attr"`
	Name    string        `xml:"name,attr"`
	Time    float64       `xml:"time,attr"`
	Failure *junitMessage `xml:"failure"`
	Skipped *junitMessage `xml:"skipped"`
	Output  string        `xml:"system-out,omitempty"`
}

type junitMessage struct {
	Message string `xml:"message,attr"`
	Text    string `xml:",chardata"`
}

func seconds(from, to time.Time) float64 {
	if from.IsZero() || to.IsZero() {
		return 0
	}
	return float64(to.Sub(from).Milliseconds()) / 1000
}

func (c *junitCounts) add(test junitCase) {
	c.Tests++
	if test.Failure != nil {
		c.Failures++
	}
	if test.Skipped != nil {
		c.Skipped++
	}
}

// targetCase returns the test case of a target in a block or a plain stage. A target that was left out of service fails,
// even if it was only stopped.
func targetCase(s *api.Stage, t api.Target, inner innerFailures) junitCase {
	test := junitCase{Name: t.Name, Time: seconds(t.Started, t.Finished)}
	first, aftermath := inner.explain(s, t)
	switch {
	case isUnchecked(t.Result):
		test.Skipped = &junitMessage{Message: safe(cause(t.Result))}
	case t.Status == api.Succeeded:
		test.Output = t.Message
	case t.OutOfService || (first.Status == api.Failed && !s.IgnoreErrors):
		where := when(t.OutOfService, "left out of service: ") + when(isInner(*first.stage), first.stage.Name+": ")
		test.Failure = &junitMessage{
			safe(where + cause(first.Result)), strings.Join(append([]string{first.Message}, aftermath...), "\n"),
		}
	default:
		test.Skipped = &junitMessage{Message: string(t.Status) +
			when(t.Message != "", ": "+safe(cause(t.Result))) + when(t.Message == "" && t.At != "", " in "+t.At)}
	}
	return test
}

// JUnit writes a report as JUnit XML, with a test suite for each stage and a test case for each target. One more test case
// holds the run's verdict, so that a cancelled or unfinished run does not appear to have passed. A block is one suite.
func JUnit(w io.Writer, report *api.Report, notice string) error {
	report = printable.Copy(report, printable.Lines) // unlike safe, this keeps the line breaks in a message
	name := cmp.Or(report.Name, "muster") + when(report.Simulated, " (simulated)")
	root := struct {
		XMLName xml.Name `xml:"testsuites"`
		junitCounts
		Suites []junitSuite `xml:"testsuite"`
	}{junitCounts: junitCounts{Name: name, Time: seconds(report.Started, report.Finished)}}
	addSuite := func(suiteName string, cases []junitCase) {
		suite := junitSuite{junitCounts{Name: suiteName}, cases}
		for i := range cases {
			cases[i].Class = name + "." + suiteName
			suite.Time = max(suite.Time, cases[i].Time)
			suite.add(cases[i])
			root.add(cases[i])
		}
		root.Suites = append(root.Suites, suite)
	}
	inner := findInnerFailures(report)
	for i, s := range report.Stages {
		if isInner(s) {
			continue
		}
		cases := make([]junitCase, len(s.Targets))
		for j, t := range s.Targets {
			cases[j] = targetCase(&report.Stages[i], t, inner)
		}
		addSuite(s.Name, cases)
	}
	last := junitCase{Name: "verdict", Output: verdict(report, false) + when(notice != "", " "+safe(notice))}
	if report.Status != api.Succeeded && report.Status != api.Degraded {
		last.Failure = &junitMessage{cmp.Or(report.Message, status(report)), last.Output}
	}
	last.Output = strings.TrimSpace(last.Output + " " + safe(origin(report)))
	addSuite("(run)", []junitCase{last})

	text, err := xml.MarshalIndent(root, "", "  ")
	if err == nil {
		_, err = io.WriteString(w, xml.Header+string(text)+"\n")
	}
	return err
}
