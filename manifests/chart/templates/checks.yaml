{{/* The forms of values. The schema could check them too, but its message would be a regular expression. */}}
{{- $v := .Values }}
{{- $label := "[a-zA-Z0-9]([-a-zA-Z0-9]{0,61}[a-zA-Z0-9])?" }}
{{- $crd := .Files.Get "crds/workspacedns.yaml" | fromYaml }}
{{- $settings := without (keys (first $crd.spec.versions).schema.openAPIV3Schema.properties.spec.properties) "workspace" }}
{{- $address := "([0-9.]+(:[0-9]+)?|[0-9a-fA-F.]*:[0-9a-fA-F:.]*:[0-9a-fA-F:.]*|\\[[0-9a-fA-F:.]+\\](:[0-9]+)?)" }}
{{- $forms := dict
  "stub" (list (printf "[.]|%s([.]%s)*[.]?" $label $label) "a DNS zone, such as corp.example, or .")
  "upstream" (list (printf "(?i)(tcp://)?%s|tls://%s#[-.a-z0-9]+" $address $address) "an IP address, IP:PORT, tcp://IP or tls://IP#NAME")
  "setting" (list (printf "(?i)%s" (join "|" $settings)) "a field of a WorkspaceDNS's spec")
  "outside" (list "(?i)allow|mode" "allow or mode")
  "selector" (list "[-_./=!(), a-zA-Z0-9]*" "a label selector, such as tier=sandbox")
  "zone" (list (printf "%s([.]%s)*[.]?" $label $label) "a DNS zone, such as cluster.local")
  "duration" (list "([0-9]+(ms|s|m|h|d) ?)+" "a duration with its unit, such as 1500ms or 5m")
  "name" (list (printf "%s([.]%s)?" $label $label) "NAMESPACE or SERVICE.NAMESPACE")
  "namespace" (list $label "a namespace's name")
  "server" (list $address "an IP address, or IP:PORT")
  "cidr" (list "[0-9.]+/([12]?[0-9]|3[0-2])|[0-9a-fA-F.]*:[0-9a-fA-F:.]*/([1-9]?[0-9]|1[01][0-9]|12[0-8])" "a network, such as 10.244.0.0/16")
  "host" (list "([*][.])?[-_a-zA-Z0-9]{1,63}([.][-_a-zA-Z0-9]{1,63})*[.]?" "a domain name, or *. and a domain name")
  "target" (list (printf "%s[.]%s|([0-9]{1,3}[.]){3}[0-9]{1,3}|[0-9a-fA-F.]*:[0-9a-fA-F:.]*:[0-9a-fA-F:.]*" $label $label) "SERVICE.NAMESPACE or an IP address")
  "permit" (list (printf "base=[^,]+|%s" (join "|" $settings)) "a field of a WorkspaceDNS's spec, or base=WORKSPACE")
  "service" (list (printf "%s/%s" $label $label) "NAMESPACE/NAME") }}
{{- $shares := dict }}
{{- range $name, $host := $v.defaults.shares }}{{ if $host }}{{ $_ := set $shares $name $host }}{{ end }}{{ end }}
{{- $hostNamespaces := list }}
{{- range $v.syncers }}{{ $hostNamespaces = append $hostNamespaces .hostNamespace }}{{ end }}
{{- $checks := list
  (list "hostZone" "zone" (list $v.hostZone))
  (list "deletionGrace" "duration" (list $v.deletionGrace))
  (list "gateDelay" "duration" (list ($v.gateDelay | default "1s")))
  (list "defaults.zone" "zone" (list $v.defaults.zone))
  (list "defaults.shares" "name" (concat (keys $shares) (values $shares)))
  (list "defaults.stubZones" "stub" (keys ($v.defaults.stubZones | default dict)))
  (list "defaults.hosts" "host" (keys ($v.defaults.hosts | default dict)))
  (list "namespaceSettings" "permit" $v.namespaceSettings)
  (list "nameserver.upstreams" "upstream" $v.nameserver.upstreams)
  (list "network.podCIDRs" "cidr" $v.network.podCIDRs)
  (list "network.serviceCIDRs" "cidr" $v.network.serviceCIDRs)
  (list "network.hostDNSServices" "service" $v.network.hostDNSServices)
  (list "network.hostDNSAddresses" "server" $v.network.hostDNSAddresses)
  (list "network.apiServerAddresses" "server" $v.network.apiServerAddresses)
  (list "a syncer's hostNamespace" "namespace" $hostNamespaces) }}
{{- range $zone, $servers := $v.defaults.stubZones }}
{{- $checks = append $checks (list (print "defaults.stubZones." $zone) "upstream" $servers) }}
{{- end }}
{{- range $name, $target := $v.defaults.hosts }}
{{- if $target }}{{ $checks = append $checks (list (print "defaults.hosts." $name) "target" (toStrings $target)) }}{{ end }}
{{- end }}
{{- range $n, $profile := $v.profiles }}
{{- $checks = append $checks (list (printf "profiles[%d].settings" $n) "setting" (keys $profile.settings)) }}
{{- $outside := $profile.settings.outside | default dict }}
{{- if kindIs "string" $profile.selector }}
{{- $checks = append $checks (list (printf "profiles[%d].selector" $n) "selector" (list $profile.selector)) }}
{{- end }}
{{- if kindIs "map" $outside }}
{{- $checks = append $checks (list (printf "profiles[%d].settings.outside" $n) "outside" (keys $outside)) }}
{{- with $outside.allow }}
{{- $checks = append $checks (list (printf "profiles[%d].settings.outside.allow" $n) "host" (toStrings .)) }}
{{- end }}{{ end }}
{{- end }}
{{- range $check := $checks }}
{{- $form := get $forms (index $check 1) }}
{{- range index $check 2 }}
{{- if not (regexMatch (printf "^(%s)$" (first $form)) (toString .)) }}
{{- fail (printf "%s: %q is not %s" (first $check) (toString .) (last $form)) }}
{{- end }}
{{- end }}
{{- end }}
{{- range $name, $host := $shares }}
{{- if ne (contains "." $name) (contains "." $host) }}
{{- fail (printf "defaults.shares: %s and %s must both be namespaces, or both SERVICE.NAMESPACE" $name $host) }}
{{- end }}
{{- end }}
{{- range $name, $port := dict "nameserver.port" $v.nameserver.port "admission.port" $v.admission.port }}
{{- if eq (int $port) 8080 }}{{ fail (printf "%s: 8080 is taken by the probes and metrics" $name) }}{{ end }}
{{- end }}
