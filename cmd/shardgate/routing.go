package main

import (
	"errors"
	"strings"

	"github.com/spf13/cobra"

	"shardgate.dev/shardgate/rules"
)

// routingFlag is the value of --webhook-routing. It takes the words of the field webhook.routing, in any case.
type routingFlag rules.WebhookRouting

var routingModes = []string{string(rules.RoutingAuto), string(rules.RoutingRedirect), string(rules.RoutingDisabled)}

func (f *routingFlag) String() string { return string(*f) }
func (f *routingFlag) Type() string   { return "mode" }

func (f *routingFlag) Set(text string) error {
	for _, mode := range routingModes {
		if strings.EqualFold(text, mode) {
			*f = routingFlag(mode)
			return nil
		}
	}
	return errors.New("write Auto, Redirect or Disabled")
}

func addRoutingFlag(cmd *cobra.Command, routing *rules.WebhookRouting, byDefault rules.WebhookRouting) {
	cmd.Flags().Var((*routingFlag)(routing), "webhook-routing", "Have each admission call judged by the version that owns the object. "+
		"The `mode` is Auto, Redirect for a fixed port (it needs NET_ADMIN), or Disabled. Default: "+string(byDefault))
	_ = cmd.RegisterFlagCompletionFunc("webhook-routing", cobra.FixedCompletions(routingModes, cobra.ShellCompDirectiveNoFileComp))
}
