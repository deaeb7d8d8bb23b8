package view

import (
	"cmp"
	"encoding/xml"
	"io"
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

// JUnit writes a report as JUnit XML, with a test suite for each stage and a test case for each target. One more test case
// holds the run's verdict, so that a cancelled or unfinished run does not appear to have passed.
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
	for _, s := range report.Stages {
		cases := make([]junitCase, len(s.Targets))
		for i, t := range s.Targets {
			cases[i] = junitCase{Name: t.Name, Time: seconds(t.Started, t.Finished)}
			switch {
			case t.Status == api.Succeeded:
				cases[i].Output = t.Message
			case t.Status == api.Failed && !s.IgnoreErrors:
				cases[i].Failure = &junitMessage{safe(cause(t.Result)), t.Message}
			default:
				cases[i].Skipped = &junitMessage{Message: string(t.Status) + when(t.Message != "", ": "+safe(cause(t.Result)))}
			}
		}
		addSuite(s.Name, cases)
	}
	last := junitCase{Name: "verdict", Output: verdict(report, false) + when(notice != "", " "+safe(notice))}
	if report.Status != api.Succeeded && report.Status != api.Degraded {
		last.Failure = &junitMessage{cmp.Or(report.Message, status(report)), last.Output}
	}
	addSuite("(run)", []junitCase{last})

	text, err := xml.MarshalIndent(root, "", "  ")
	if err == nil {
		_, err = io.WriteString(w, xml.Header+string(text)+"\n")
	}
	return err
}
