package config

import (
	"errors"
	"fmt"
)

// validateServicesOnly refuses the settings that only the controller which initialises Nodes can honour.
func (c *Config) validateServicesOnly() error {
	if !c.ServicesOnly {
		return nil
	}
	var faults []error
	if len(c.NodeAddresses.Networks) > 0 || len(c.NodeAddresses.Families) > 0 {
		faults = append(faults, errors.New("nodeAddresses does not go with servicesOnly: "+
			"the other cloud controller writes the Nodes' addresses; remove it"))
	}
	for _, name := range c.Networks.Names() {
		if c.Networks[name].Required {
			faults = append(faults, fmt.Errorf("networks.%s.required does not go with servicesOnly: "+
				"the other cloud controller decides when a Node may join; remove it", name))
		}
	}
	return errors.Join(faults...)
}
