package dashboard_test

import (
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/muster-fleet/muster/lab/musterlab"
	"github.com/muster-fleet/muster/pkg/api"
	"github.com/muster-fleet/muster/pkg/client"
)

const longHost = "storage-node-with-a-very-long-name-in-the-second-hall-01"

// longNamesPlan returns a plan with a block and many stages, in which every name is long.
func longNamesPlan() string {
	var text strings.Builder
	fmt.Fprintf(&text, `name: %s
max_fail_percentage: 100
targets: {all: [{name: %s, labels: {the_room_in_which_the_machine_stands: %[1]s}}, b, c]}
stages:
  - name: install-the-new-kernel
    targets: all
    max_unavailable: 2
    max_fail_percentage: 100
    stages: [{name: install_and_restart_the_machine, action: event.wait, with: {event: kernel}}]
`, strings.Repeat("quarterly_patch_", 4), longHost)
	for i := range 14 {
		fmt.Fprintf(&text, "  - {name: install-monitoring-agent-%d, action: event.wait, targets: all, with: {event: e}}\n", i)
	}
	return text.String()
}

// tooWide is JavaScript that lists what reaches beyond the screen, other than the content of a box that scrolls or clips.
const tooWide = `[...document.querySelectorAll('body *')].filter((element) => {
	for (let box = element.parentElement; box.id !== 'host' && box !== document.body; box = box.parentElement) {
		if (getComputedStyle(box).overflowX !== 'visible') return false;
	}
	const { left, right } = element.getBoundingClientRect();
	return left < 0 || right > document.documentElement.clientWidth + 0.5;
}).map((element) => element.outerHTML.slice(0, 80))`

func TestFindingThingsAndTheLayout(t *testing.T) {
	t.Parallel()
	sh, tab := musterlab.NewShell(t), newBrowser(t)
	muster, server := up(t, sh, "--listen", "127.0.0.1:0", "--http", "127.0.0.1:0")
	conn := connect(t, server)
	start := func(request api.StartRequest, plan string) {
		request.Plan = client.Plan([]byte(plan))
		_, err := client.New(conn).Start(t.Context(), request)
		require.NoError(t, err)
	}
	for i := range 30 {
		start(api.StartRequest{ID: fmt.Sprint("old", i)},
			"targets: {all: [z]}\nstages: [{name: s, action: event.wait, targets: all, with: {event: never}}]")
	}
	start(api.StartRequest{ID: "large"}, strings.NewReplacer("rack: r0", "rack: r10").Replace(largePlan(41)))
	start(api.StartRequest{ID: "long"}, longNamesPlan())
	start(api.StartRequest{ID: "checked", Check: true}, longNamesPlan())
	signal(t, conn, "e0", "h25-3", api.Signal{OK: new(false), Message: "disk (sdb) is full"})
	signal(t, conn, "kernel", longHost, api.Signal{OK: new(false), Message: "see " + strings.Repeat("0123456789", 20)})

	// Only a watcher may report a machine's state, so the fleet is that of a rehearsal.
	machines := sh.File("targets: {all: ['" + longHost + "[10:49]']}\n" +
		"stages: [{name: deploy, action: maas.deploy, targets: all}]")
	rehearsal := sh.Start("muster", "rehearse", machines, "--http", "127.0.0.1:0")
	address := func(fragment string) string {
		if strings.HasPrefix(fragment, "fleet") {
			rehearsal.Await(t, "until Ctrl-C")
			page, _, _ := strings.Cut(pageOf(t, rehearsal), "#")
			return page + "#" + fragment
		}
		return pageOf(t, muster) + "#" + fragment
	}
	check := func(name string, width int64, fragment string, steps func(*testing.T, *browser)) {
		t.Run(name, func(t *testing.T) {
			b := &browser{t, tab.ctx}
			b.open("about:blank")
			b.do(chromedp.EmulateViewport(width, 600))
			b.open(address(fragment))
			b.shows(".body .row", ".")
			steps(t, b)
		})
	}
	const box, hosts = "document.querySelector('input[type=search]')", ".body .row:not(.group) .name"

	check("a label matches as a whole", 1280, "run=large&group=label.rack", func(_ *testing.T, b *browser) {
		b.filter("rack=r1")
		b.shows(".group .name", "^rack r1$")
		b.holds("document.querySelector('.rows').ariaRowCount === '202'") // the head, a group and 200 hosts
		b.filter("RACK=r1*")
		b.holds("document.querySelector('.rows').ariaRowCount === '403'")
	})

	check("what is shown is found", 1280, "run=large", func(_ *testing.T, b *browser) {
		for _, words := range []string{"failed", "s0: (sdb)", "h25-3 rack=r1"} {
			b.filter("nothing-has-this")
			b.shows(".rows .empty", "No host matches")
			b.filter(words)
			b.shows(hosts, "^h25-3$")
		}
	})

	check("the box shows the filter that is applied", 1280, "filter=large", func(_ *testing.T, b *browser) {
		evaluate[string](b, "location.hash = 'filter=old29'")
		b.shows(".body .name", "^old29$")
		b.holds(box + ".value === 'old29'")
		b.back()
		b.holds(box + ".value === 'large'")
	})

	check("a filter unfolds its matches", 1280, "run=large", func(_ *testing.T, b *browser) {
		b.press("/" + kb.Enter + kb.End + kb.Enter)
		b.shows(".group[aria-expanded=true] .name", "^h40-0$")
		b.filter("h40-5")
		b.shows(hosts, "^h40-5$")
		b.filter("")
		b.press("/" + kb.Enter + kb.End)
		b.shows(".group[aria-expanded=true] .name", "^h40-0$")
	})

	for _, fragment := range []string{"", "run=large", "fleet"} {
		check("Back returns to the place in #"+fragment, 1280, fragment, func(_ *testing.T, b *browser) {
			b.press("/" + kb.Enter + kb.End + kb.ArrowUp)
			row := evaluate[string](b, "document.querySelector('[aria-selected] .name').textContent.trim()")
			b.holds("scrollY > 0")
			evaluate[string](b, "location.hash = 'run=old0'")
			b.shows("header.run, main > .empty", "old0")
			b.back()
			b.shows("[aria-selected] .name", "^"+row+"$")
			b.holds("scrollY > 0 && document.querySelector('[aria-selected]').getBoundingClientRect().top < innerHeight")
		})
	}

	for _, fragment := range []string{
		"", "fleet", "fleet&host=" + longHost + "10", "run=large", "run=checked",
		"run=long", "run=long&view=timeline", "run=long&host=" + longHost,
	} {
		check("a phone fits #"+fragment, 390, fragment, func(t *testing.T, b *browser) {
			if strings.Contains(fragment, "host=") {
				b.shows("#host li", ".")
			}
			assert.Empty(t, evaluate[[]string](b, tooWide))
			assert.LessOrEqual(t, evaluate[int](b, "document.documentElement.scrollWidth"), 390)
		})
	}

	check("the history covers nothing", 1280, "run=long&host=b", func(t *testing.T, b *browser) {
		b.shows(".command", "muster")
		b.holds(`[...document.querySelectorAll('.command, section')].every((element) =>
			element.getBoundingClientRect().right <= document.getElementById('host').getBoundingClientRect().left)`)
		assert.Empty(t, evaluate[[]string](b, tooWide))
	})

	check("long stage names can be read", 1280, "run=long", func(_ *testing.T, b *browser) {
		b.holds(`[...document.querySelectorAll('.head > *, .steps b')].every((name) =>
			name.scrollWidth <= name.clientWidth + 1 && name.scrollHeight <= name.clientHeight + 1)`)
		b.press("/" + kb.Enter + kb.ArrowRight)
		b.holds("document.querySelector('.head').scrollLeft === 120 && document.querySelector('.body').scrollLeft === 120")
	})

	for _, width := range []int64{390, 1280} {
		check("a long plan name leaves the check mark in sight", width, "filter=checked", func(_ *testing.T, b *browser) {
			b.holds(`[...document.querySelectorAll('.row .tag')].some((tag) => tag.textContent === 'check'
				&& tag.getBoundingClientRect().right <= tag.parentElement.getBoundingClientRect().right + 0.5)`)
		})
	}

	for _, fragment := range []string{"filter=old29", "fleet&filter=" + longHost + "49"} {
		check("every word of a row is found in #"+fragment, 1280, fragment, func(_ *testing.T, b *browser) {
			row := evaluate[string](b, fmt.Sprintf(readTextScript, ".body .row"))
			name := evaluate[string](b, fmt.Sprintf(readTextScript, ".body .name"))
			b.filter(regexp.MustCompile(`\b\d+[smhd]\b|[][]`).ReplaceAllString(row, "")) // durations change
			b.shows(".body .name", "^"+name+"$")
		})
	}

	check("Copy says whether it worked", 1280, "run=long", func(t *testing.T, b *browser) {
		b.shows(".command", "muster")
		command := evaluate[string](b, "document.querySelector('.command code').textContent")
		copyAfter := func(script string) {
			evaluate[bool](b, script+`; document.querySelector('.command button').focus(); true`)
			b.press(kb.Enter)
		}
		// The notice goes away by itself, so record what it said.
		copyAfter("new MutationObserver(() => window.said = notice.textContent || said).observe(notice, " +
			"{childList: true, characterData: true, subtree: true})")
		b.holds("window.said === 'Copied'")

		copyAfter("said = ''; notice.replaceChildren(); delete Navigator.prototype.clipboard;" + // as over plain HTTP
			"addEventListener('copy', () => window.copied = String(getSelection()))")
		b.holds("said === 'Copied'")
		assert.Equal(t, command, evaluate[string](b, "copied"))

		copyAfter("document.execCommand = () => false")
		b.holds("said.includes('refused to copy')")
	})
}

// filter replaces the text in the search box, and waits until the page has been told.
func (b *browser) filter(words string) {
	b.t.Helper()
	evaluate[bool](b, fmt.Sprintf(`new Promise((resolve) => {
		addEventListener('hashchange', () => resolve(true));
		setTimeout(resolve, %d, false);
		const box = document.querySelector('input[type=search]');
		box.blur();
		box.value = %q;
		box.dispatchEvent(new Event('input'));
	})`, waitTimeout/time.Millisecond, words))
}
