package cloud

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestReplacementRecordsKeepTheirStoredForm(t *testing.T) {
	for text, record := range map[string]ReplacementRecord{
		"0s":                    {},
		"3600s":                 {Overlap: time.Hour},
		"3600s-from-1800000000": {Overlap: time.Hour, Since: time.Unix(1800000000, 0).UTC()},
	} {
		assert.Equal(t, text, record.String())
		assert.Equal(t, &record, ParseReplacementRecord(text))
	}
	for _, text := range []string{"", "1h", "-5s", "60s-from-", "60s\n", "99999999999999999999s"} {
		assert.Nil(t, ParseReplacementRecord(text), text)
	}
}

func TestNarrowNeverAdmitsMore(t *testing.T) {
	parse := func(text string) (ranges []netip.Prefix) {
		for _, cidr := range strings.Fields(text) {
			ranges = append(ranges, netip.MustParsePrefix(cidr))
		}
		return ranges
	}
	for _, test := range []struct{ found, wanted, left string }{
		{"192.0.2.0/24", "", "192.0.2.0/24"},
		{"192.0.2.0/24", "0.0.0.0/0", "192.0.2.0/24"},
		{"0.0.0.0/0 ::/0", "192.0.2.0/24", "192.0.2.0/24"},
		{"192.0.2.0/24 203.0.113.0/25", "192.0.2.0/25 203.0.113.0/24 10.0.0.0/8", "192.0.2.0/25 203.0.113.0/25"},
		{"192.0.2.0/24", "10.0.0.0/8", "127.0.0.1/32"},
		{"127.0.0.1/32", "10.0.0.0/8", "127.0.0.1/32"},
		{"", "10.0.0.0/8", ""},
	} {
		assert.ElementsMatch(t, parse(test.left), Narrow(parse(test.found), parse(test.wanted)), "%+v", test)
	}
}
