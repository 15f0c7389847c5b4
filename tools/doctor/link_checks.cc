
#include <algorithm>
#include <format>
#include <set>

#include "doctor/links.h"
#include "text.h"

namespace rankfold::tools::doctor {
namespace {

constexpr double kMaxSlowdownRatio = 4;
constexpr double kLatencySlackUs = 500;
constexpr double kSingleConnectionGbPerS = 1;  // Above this rate, one connection may be CPU-bound.

std::vector<Direction> select_links(const Probes& probes, auto predicate) {
  std::vector<Direction> links;
  for (const auto& [direction, result] : probes) {
    if (predicate(result)) links.push_back(direction);
  }
  return links;
}

std::vector<double> get_sorted_values(const Probes& probes, const char* key) {
  std::vector<double> values;
  for (const Direction& link : select_links(probes, is_measured)) values.push_back(probes.at(link).at(key));
  std::ranges::sort(values);
  return values;
}

// Uses the upper quartile, since one faulty host out of three affects two thirds of the links.
double get_reference_bandwidth(const Probes& probes) {
  const std::vector<double> values = get_sorted_values(probes, "gb_per_s");
  return values.empty() ? 0 : values[values.size() * 3 / 4];
}

double get_reference_latency(const Probes& probes) {
  const std::vector<double> values = get_sorted_values(probes, "latency_us");
  return values.empty() ? 0 : values[(values.size() - 1) / 4];
}

// Faulty links with a common cause.
struct LinkGroup {
  std::string subject;
  int host;  // -1 if no single host is the cause.
  std::vector<Direction> links;
};

class LinkReporter {
 public:
  LinkReporter(const Probes& probes, const JobLayout& layout) : probes_(probes), layout_(layout) {}

  // Adds one finding per group of `bad_links`. describe(probe) returns a link's evidence, and fix(link,
  // probe) the command.
  void report(Check& check, Severity severity, const std::vector<Direction>& bad_links,
              std::string_view symptom, auto describe, auto fix) const {
    constexpr size_t kMaxShownLinks = 4;
    for (const LinkGroup& link_group : group_links(bad_links)) {
      std::vector<std::string> lines;
      for (const Direction& link :
           std::span(link_group.links).first(std::min(link_group.links.size(), kMaxShownLinks))) {
        const Json& result = probes_.at(link);
        lines.push_back(std::format("{} (rank {}) to {} (rank {}): {}", get_name(link.first),
                                    result.at("from").get<int>(), get_name(link.second),
                                    result.at("to").get<int>(), describe(result)));
      }
      if (link_group.links.size() > kMaxShownLinks)
        lines.push_back(std::format("and {} more", link_group.links.size() - kMaxShownLinks));
      // Prefer an outgoing link, whose probe names the faulty host's interface.
      const auto outgoing = std::ranges::find_if(
          link_group.links, [&](const Direction& link) { return link.first == link_group.host; });
      const Direction& example = outgoing != link_group.links.end() ? *outgoing : link_group.links[0];
      check.add(severity, std::format("{}: {}", link_group.subject, symptom), join(lines, "; "),
                fix(example, probes_.at(example)), link_group.host < 0 ? "" : get_name(link_group.host));
    }
  }

 private:
  const std::string& get_name(int host) const { return layout_.names[host]; }

  // Attributes links to a host if it has at least two, and all its inbound or all its outbound links are
  // faulty.
  std::vector<LinkGroup> group_links(const std::vector<Direction>& bad_links) const {
    std::set<Direction> remaining(bad_links.begin(), bad_links.end());
    if (remaining.size() > 2 && remaining.size() == probes_.size()) return {{"all links", -1, bad_links}};
    std::map<int, LinkGroup> hosts;
    for (const bool is_inward : {true, false}) {
      std::map<int, std::vector<Direction>> by_host;
      for (const auto& [link, result] : probes_)
        by_host[is_inward ? link.second : link.first].push_back(link);
      for (const auto& [host, links] : by_host) {
        if (links.size() < 2 ||
            !std::ranges::all_of(links, [&](const Direction& link) { return remaining.contains(link); }))
          continue;
        LinkGroup& link_group = hosts[host];
        link_group.subject = std::format("all links {} {}",
                                         is_inward                  ? "to"
                                         : link_group.links.empty() ? "from"
                                                                    : "to and from",
                                         get_name(host));
        link_group.host = host;
        link_group.links.insert(link_group.links.end(), links.begin(), links.end());
        for (const Direction& link : links) remaining.erase(link);
      }
    }
    std::vector<LinkGroup> link_groups;
    link_groups.reserve(hosts.size() + remaining.size());
    for (const auto& [host, link_group] : hosts) link_groups.push_back(link_group);
    while (!remaining.empty()) {
      const auto [from, to] = remaining.extract(remaining.begin()).value();
      if (remaining.erase({to, from}) > 0) {
        link_groups.push_back({std::format("the link between {} and {}", get_name(from), get_name(to)),
                               -1,
                               {{from, to}, {to, from}}});
      } else {
        link_groups.push_back(
            {std::format("the link from {} to {}", get_name(from), get_name(to)), -1, {{from, to}}});
      }
    }
    return link_groups;
  }

  const Probes& probes_;
  const JobLayout& layout_;
};

std::string make_no_fix(const Direction& /*link*/, const Json& /*result*/) { return ""; }

void check_ports(const Probes& probes, const JobLayout& layout, int base_port, Findings& findings) {
  const auto open_firewall = [&](const Direction& link, const Json& result) -> std::string {
    const std::string tried = result.at("tried");
    if (!tried.contains("(no answer)") && !tried.contains("refused)")) return "";
    const std::string& source = layout.addresses[link.first];
    const int first = base_port > 0 ? base_port : 60000;
    return annotate_with_host(layout.names[link.second],
                              std::format("{}sudo {} -I INPUT -p tcp -s {} --dport {}:{} -j ACCEPT",
                                          base_port > 0 ? "" : "export RANKFOLD_IF_BASE_PORT=60000; ",
                                          source.contains(':') ? "ip6tables" : "iptables",
                                          quote_shell_word(source), first, first + kBasePortRangeSize - 1));
  };
  const LinkReporter reporter(probes, layout);
  Check check(findings, "ports");
  reporter.report(
      check, Severity::fault,
      select_links(probes, [](const Json& result) { return result.at("outcome") == "unreachable"; }),
      "a rank's port can't be reached",
      [](const Json& result) { return "tried " + get_string(result, "tried"); }, open_firewall);
  reporter.report(
      check, Severity::fault,
      select_links(probes,
                   [](const Json& result) {
                     return result.at("outcome") == "reset" || result.at("outcome") == "silent";
                   }),
      "connections are established, then reset or stalled",
      [](const Json& result) {
        return std::format("the connection to {} was {}", get_string(result, "address"),
                           get_string(result, "outcome"));
      },
      make_no_fix);
  check.pass_if_no_findings("every host reaches the others' ranks", format_count(probes.size(), "link"));
}

void check_mtu(const Probes& probes, const JobLayout& layout, Findings& findings) {
  const auto lost_single_packets = [](const Json& result) {
    return result.at("passing_bytes") < result.at("tried_bytes");
  };
  const auto describe = [&](const Json& result) {
    if (!lost_single_packets(result)) return std::string("single packets pass, but a stream of them is lost");
    return std::format("packets of {} bytes pass and those of {} are dropped, while {} has an MTU of {}",
                       result.at("passing_bytes").get<int>(), result.at("tried_bytes").get<int>(),
                       get_string(result, "interface"), result.at("mtu").get<int>());
  };
  const auto lower_mtu = [&](const Direction& link, const Json& result) {
    if (!lost_single_packets(result) || result.at("passing_bytes") == 0) return std::string();
    return annotate_with_host(
        layout.names[link.first],
        std::format("sudo ip link set dev {} mtu {}", quote_shell_word(get_string(result, "interface")),
                    result.at("passing_bytes").get<int>()));
  };
  Check check(findings, "mtu");
  LinkReporter(probes, layout)
      .report(check, Severity::fault,
              select_links(probes, [](const Json& result) { return result.at("outcome") == "lost"; }),
              "large packets are dropped (an MTU black hole)", describe, lower_mtu);
  if (!select_links(probes, is_measured).empty()) check.pass_if_no_findings("packets of all sizes pass");
}

void check_speeds(const Probes& probes, const JobLayout& layout, const Options& options, Findings& findings) {
  const std::vector<double> rates = get_sorted_values(probes, "gb_per_s");
  const std::vector<double> latencies = get_sorted_values(probes, "latency_us");
  if (rates.empty()) return;
  const LinkReporter reporter(probes, layout);
  const auto renegotiate = [&](const Direction& link, const Json& result) {
    return annotate_with_host(layout.names[link.first],
                              std::format("tc qdisc show dev {0}; sudo ethtool --negotiate {0}",
                                          quote_shell_word(get_string(result, "interface"))));
  };
  const auto get_rate = [](const Json& result) { return result.at("gb_per_s").get<double>(); };
  const bool is_rate_given = options.link_bytes_per_second > 0;
  const auto get_nominal_rate = [&](const Json& result) {
    return is_rate_given ? options.link_bytes_per_second / 1e9 : result.at("nic_gigabits").get<double>() / 8;
  };

  Check bandwidth(findings, "bandwidth");
  const std::vector<Direction> low_bandwidth_links = find_low_bandwidth_links(probes);
  const double reference_bandwidth = get_reference_bandwidth(probes);
  reporter.report(
      bandwidth, Severity::fault, low_bandwidth_links, "far less bandwidth than the others",
      [&](const Json& result) {
        return std::format("{:.3g} GB/s against {:.3g}", get_rate(result), reference_bandwidth);
      },
      renegotiate);
  std::vector<Direction> below_rating = select_links(probes, [&](const Json& result) {
    return is_measured(result) &&
           get_rate(result) < std::min(get_nominal_rate(result) / 2, kSingleConnectionGbPerS);
  });
  std::erase_if(below_rating,
                [&](const Direction& link) { return std::ranges::binary_search(low_bandwidth_links, link); });
  reporter.report(
      bandwidth, is_rate_given ? Severity::fault : Severity::warning, below_rating,
      "far less bandwidth than the link's rate",
      [&](const Json& result) {
        return std::format("{:.3g} GB/s of {:.3g}", get_rate(result), get_nominal_rate(result));
      },
      renegotiate);
  bandwidth.pass_if_no_findings("no link has low bandwidth",
                                std::format("{:.3g} to {:.3g} GB/s", rates.front(), rates.back()));

  Check latency(findings, "latency");
  const double reference_latency = get_reference_latency(probes);
  reporter.report(
      latency, Severity::warning, find_high_latency_links(probes), "far more latency than the others",
      [&](const Json& result) {
        return std::format("{:.1f} us against {:.1f}", result.at("latency_us").get<double>(),
                           reference_latency);
      },
      [&](const Direction& link, const Json& result) {
        return annotate_with_host(
            layout.names[link.first],
            std::format("tracepath -n {}", quote_shell_word(get_string(result, "address"))));
      });
  latency.pass_if_no_findings("no link has high latency",
                              std::format("{:.1f} to {:.1f} us", latencies.front(), latencies.back()));
}

}  // namespace

std::vector<Direction> find_low_bandwidth_links(const Probes& probes) {
  const double min_bandwidth = get_reference_bandwidth(probes) / kMaxSlowdownRatio;
  return select_links(probes, [&](const Json& result) {
    return is_measured(result) && result.at("gb_per_s") < min_bandwidth;
  });
}

std::vector<Direction> find_high_latency_links(const Probes& probes) {
  const double max_latency = get_reference_latency(probes) * kMaxSlowdownRatio + kLatencySlackUs;
  return select_links(probes, [&](const Json& result) {
    return is_measured(result) && result.at("latency_us") > max_latency;
  });
}

void check_links(const Probes& probes, const JobLayout& layout, const Options& options, int base_port,
                 Findings& findings) {
  if (probes.empty()) return;
  check_ports(probes, layout, base_port, findings);
  check_mtu(probes, layout, findings);
  check_speeds(probes, layout, options, findings);
}

}  // namespace rankfold::tools::doctor
