package instances

import (
	"regexp"
	"strings"

	"mooring.dev/mooring/cloud"
	"mooring.dev/mooring/providers/aws/api"
)

var (
	// A cut or misspelt ID would read as an instance that is gone, so only the two
	// lengths that EC2 issues are accepted.
	instanceIDPattern = regexp.MustCompile(`^i-([0-9a-f]{8}|[0-9a-f]{17})$`)
	providerIDPattern = regexp.MustCompile(`^(?:aws://)?([a-z0-9/-]*/)?([^/]+)$`)
)

func providerID(zone string, id cloud.InstanceID) string {
	return "aws:///" + zone + "/" + string(id)
}

// ParseProviderID implements cloud.Instances.
func (c *Client) ParseProviderID(text string) (cloud.InstanceID, error) {
	if c.fargate && isFargate(text) {
		return c.parseFargateID(text)
	}
	return parseProviderID(text, c.region)
}

func parseProviderID(text, region string) (cloud.InstanceID, error) {
	if isFargate(text) {
		return "", cloud.Errorf(cloud.Invalid,
			"ProviderID %.200q is a Fargate Node's, and Mooring supports Fargate only with servicesOnly", text)
	}
	parts := providerIDPattern.FindStringSubmatch(text)
	if parts == nil || !IsID(parts[2]) {
		return "", cloud.Errorf(cloud.Invalid,
			"ProviderID %.200q is not an EC2 instance's; it should read aws:///<zone>/<instance-id>", text)
	}
	if err := checkRegion(text, parts[1], region); err != nil {
		return "", err
	}
	return cloud.InstanceID(parts[2]), nil
}

// checkRegion takes the part of a ProviderID before the ID. All in it but a zone's name says nothing.
func checkRegion(providerID, places, region string) error {
	for place := range strings.SplitSeq(places, "/") {
		if named := api.RegionOf(place); named != "" && named != region {
			return cloud.Errorf(cloud.Invalid, "ProviderID %.200q names a zone outside region %s", providerID, region)
		}
	}
	return nil
}

// IsID reports whether the text is an instance ID.
func IsID(text string) bool { return instanceIDPattern.MatchString(text) }
