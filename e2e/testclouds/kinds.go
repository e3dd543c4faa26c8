package testclouds

import dosim "mooring.dev/mooring/providers/digitalocean/sim"

// Kinds implements cloudtest.TwoKinds.
func (w *AWS) Kinds() (other, own map[string]string) {
	const key = "service.beta.kubernetes.io/aws-load-balancer-type"
	nlb := map[string]string{key: "nlb"}
	classic := map[string]string{key: "classic"}
	if w.classic {
		return nlb, classic
	}
	return classic, nlb
}

// Kinds implements cloudtest.TwoKinds.
func (w *DigitalOcean) Kinds() (other, own map[string]string) {
	proxy := map[string]string{doTypeAnnotation: dosim.TypeRegional}
	passThrough := map[string]string{doTypeAnnotation: dosim.TypeRegionalNetwork}
	if w.balancerType == dosim.TypeRegional {
		return passThrough, proxy
	}
	return proxy, passThrough
}
