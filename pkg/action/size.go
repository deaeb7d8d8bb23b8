package action

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"github.com/dustin/go-humanize"
)

// Size is a number of bytes, written with a unit: 4GiB, 512MiB, 50GB. As in virsh, 50G means 50GiB. A number without a unit
// is refused, because other tools disagree on its unit.
type Size uint64

// Units of Size.
const (
	MiB Size = 1 << 20
	GiB Size = 1 << 30
)

var sizeSyntax = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?(b|[kmgt](?:ib|b)?)$`)

// UnmarshalText implements encoding.TextUnmarshaler.
func (s *Size) UnmarshalText(text []byte) error {
	m := sizeSyntax.FindStringSubmatch(strings.ToLower(string(text)))
	if m == nil {
		return fmt.Errorf("%q is not a size with a unit, such as 4GiB or 512MiB", text)
	}
	unit := m[2]
	if !strings.HasSuffix(unit, "b") {
		unit += "ib"
	}
	n, err := humanize.ParseBytes(m[1] + unit)
	*s = Size(n)
	return err
}

// MarshalText implements encoding.TextMarshaler.
func (s Size) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// String formats the size in GiB, MiB or bytes: the largest of those units that needs no rounding.
func (s Size) String() string {
	switch {
	case s%GiB == 0:
		return strconv.FormatUint(uint64(s/GiB), 10) + "GiB"
	case s%MiB == 0:
		return strconv.FormatUint(uint64(s/MiB), 10) + "MiB"
	}
	return strconv.FormatUint(uint64(s), 10) + "B"
}
