package proof

import (
	"fmt"

	"mooring.dev/mooring/cloud/cloudtest"
)

// firstAttachWrites covers the node rules and the first registrations of a Service with two ports.
const firstAttachWrites = 4

// attachInterleavings crash while a Service joins its groups, and take those out of its annotation before the restart.
func attachInterleavings() map[string]func(c *cluster) {
	joins := map[string]func(*cluster) func(*cluster){
		"its first groups": func(*cluster) func(*cluster) { return attachedWeb(false) },
		"other groups": func(c *cluster) func(*cluster) {
			attachedWeb(false)(c)
			c.settle()
			return onWeb((*cluster).attach)
		},
	}
	cases := map[string]func(c *cluster){}
	for groups, prepare := range joins {
		for nth := 1; nth <= firstAttachWrites; nth++ {
			name := fmt.Sprintf("a Service is detached after a crash at write %d for %s", nth, groups)
			cases[name] = func(c *cluster) {
				join := prepare(c)
				c.testCloud.Inject(cloudtest.StopAfter(nth))
				c.atWrite(nth, join, c.kill)
				c.heal()
				c.detach(c.services[0])
				c.start()
			}
		}
	}
	return cases
}
