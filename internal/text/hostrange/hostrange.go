// Package hostrange writes out the ranges in host names, as Ansible's inventories do.
package hostrange

import (
	"cmp"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

// Most is how many names one range, or one plan or inventory, may hold.
const Most = 100_000

var hostRange = regexp.MustCompile(`\[(?:(\d{1,9}):(\d{1,9})|([a-z]):([a-z])|([A-Z]):([A-Z]))(?::(\d{1,9}))?]`)

// Expand writes out the ranges in a name: cmp[01:03], cmp[1:9:2], rack-[a:c].
func Expand(name string) ([]string, error) {
	const longest = 512
	if len(name) > longest {
		return nil, fmt.Errorf("%.80s: longer than %d bytes", name, longest)
	}
	if !strings.ContainsAny(name, "[]") {
		return []string{name}, nil
	}
	if strings.ContainsAny(hostRange.ReplaceAllString(name, ""), "[]") {
		return nil, fmt.Errorf("%.80q is no name, and no range such as cmp[01:40], cmp[1:9:2] or rack-[a:c]", name)
	}
	names := []string{""}
	for rest := name; ; {
		at := hostRange.FindStringSubmatchIndex(rest)
		if at == nil {
			for i := range names {
				names[i] += rest
			}
			return names, nil
		}
		values, err := rangeValues(hostRange.FindStringSubmatch(rest), Most/len(names))
		if err != nil {
			return nil, fmt.Errorf("%.80s: %w", name, err)
		}
		longer := make([]string, 0, len(names)*len(values))
		for _, head := range names {
			for _, value := range values {
				longer = append(longer, head+rest[:at[0]]+value)
			}
		}
		names, rest = longer, rest[at[1]:]
	}
}

// rangeValues lists the values of one match of hostRange.
func rangeValues(m []string, most int) ([]string, error) {
	first, _ := strconv.Atoi(m[1])
	last, _ := strconv.Atoi(m[2])
	step, _ := strconv.Atoi(cmp.Or(m[7], "1"))
	format := "%d"
	switch {
	case m[1] == "":
		first, last, format = int((m[3] + m[5])[0]), int((m[4] + m[6])[0]), "%c"
	case len(m[1]) > 1 && m[1][0] == '0':
		if len(m[1]) != len(m[2]) {
			return nil, fmt.Errorf("the ends of the padded range %s must be equally long", m[0])
		}
		format = "%0" + strconv.Itoa(len(m[1])) + "d"
	}
	if last < first || step == 0 {
		return nil, fmt.Errorf("the range %s must count upwards", m[0])
	}
	if (last-first)/step >= most {
		return nil, fmt.Errorf("a range may stand for at most %d targets", Most)
	}
	var values []string
	for i := first; i <= last; i += step {
		values = append(values, fmt.Sprintf(format, i))
	}
	return values, nil
}
