package worker

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func concealing(values ...any) scrubber {
	w := new(Worker)
	w.Conceal(values)
	return w.scrub()
}

func TestTheFormsInWhichBackendsQuote(t *testing.T) {
	const secret = `a<b>  "c" 'd' & é\`
	s := concealing(secret)
	for backend, form := range map[string]string{
		"one line":      `a<b> "c" 'd' & é\`,
		"Python's JSON": `a<b>  \"c\" 'd' & \u00e9\\`,
		"Python's repr": `a<b>  "c" \'d\' & é\\`,
		"a URL":         `a%3Cb%3E%20%20%22c%22%20%27d%27%20%26%20%C3%A9%5C`,
		"libvirt":       `a&lt;b&gt;  &quot;c&quot; &apos;d&apos; &amp; é\`,
		"Django":        `a&lt;b&gt;  &quot;c&quot; &#x27;d&#x27; &amp; é\`,
		"Go's XML":      `a&lt;b&gt;  &#34;c&#34; &#39;d&#39; &amp; é\`,
		"XML's text":    `a&lt;b&gt;  "c" 'd' &amp; é\`,
		"base64":        base64.StdEncoding.EncodeToString([]byte(secret)),
	} {
		assert.Equal(t, "[***]", s.text("["+form+"]"), backend)
	}
	for _, before := range []string{"abc", "abcd", "abcde"} {
		for _, after := range []string{"xyz", "wxyz", "vwxyz"} {
			within := base64.StdEncoding.EncodeToString([]byte(before + secret + after))
			assert.Regexp(t, `^YWJj.{0,3}\*\*\*.{4,11}$`, s.text(within))
		}
	}
}

func TestThePartsOfAText(t *testing.T) {
	const text = "chpasswd:\r\n  password: 'two words'\r\nruncmd:\n- JOIN_TOKEN=abc.def join\nsecret: it's<me>\n"
	s := concealing(text, "overlap", "lapping")
	assert.Equal(t, "runcmd: near ***; bad ***; bad ***; ***; ***",
		s.text("runcmd: near - JOIN_TOKEN=abc.def join; bad two words; bad abc.def; overlapping; it&#39;s&lt;me&gt;"))
}

func TestAMessageIsScrubbedBeforeItIsCut(t *testing.T) {
	text := strings.Repeat(".", maxMessage/2-6) + "hunter2hunter2" + strings.Repeat(".", maxMessage)
	assert.NotContains(t, concealing("hunter2hunter2").message(text), "hunter")
}

func TestWhatIsRememberedIsBounded(t *testing.T) {
	w := new(Worker)
	w.recentFiles.add("used once")
	for i := range 40 {
		w.recentFiles.add("used again")
		w.recentFiles.add(fmt.Sprint(i, strings.Repeat("x", 1<<10)))
		w.recentFiles.recent.size += maxRecentBytes / 16 // pretend that a large file was added
	}
	assert.Equal(t, "used once, ***", w.scrub().text("used once, used again"))
}

func BenchmarkScrubbingAmongTenThousandPasswords(b *testing.B) {
	w := new(Worker)
	for i := range 10_000 {
		w.recentSecrets.add(fmt.Sprintf("password-%d!", i))
	}
	for b.Loop() {
		w.scrub().message("Failed commissioning: the BMC at 192.0.2.7 refuses the password password-4711! of the user admin")
	}
}
