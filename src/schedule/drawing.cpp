#include "schedule/drawing.hpp"

#include <algorithm>
#include <vector>

namespace longwave::schedule {
namespace {

using Cell = std::vector<std::string>;  ///< Its lines.
using Row = std::vector<Cell>;

std::string render(const std::vector<Row>& rows) {
  std::vector<size_t> widths(rows.front().size());
  for (const Row& row : rows) {
    for (size_t column = 0; column < row.size(); ++column) {
      for (const std::string& line : row[column]) {
        widths[column] = std::max(widths[column], line.size());
      }
    }
  }
  std::string text;
  for (const Row& row : rows) {
    const size_t height = std::ranges::max(row, {}, &Cell::size).size();
    for (size_t line = 0; line < height; ++line) {
      for (size_t column = 0; column < row.size(); ++column) {
        std::string entry = line < row[column].size() ? row[column][line] : "";
        entry.resize(widths[column] + 2, ' ');
        text += entry;
      }
      text.erase(text.find_last_not_of(' ') + 1);
      text += '\n';
    }
  }
  return text;
}

}  // namespace

std::string draw(const Graph& graph, const Schedule& schedule) {
  const int stages = schedule.stages();
  std::vector<Row> rows(schedule.interval + 1, Row(1 + stages));
  rows[0][0] = {"cycle"};
  for (int stage = 0; stage < stages; ++stage) {
    rows[0][1 + stage] = {"stage " + std::to_string(stage)};
  }
  for (int row = 0; row < schedule.interval; ++row) rows[1 + row][0] = {std::to_string(row)};

  std::vector used(graph.resources.size(), std::vector<int>(schedule.interval));
  for (int node = 0; node < graph.size(); ++node) {
    const int cycle = schedule.cycles[node];
    rows[1 + cycle % schedule.interval][1 + schedule.stage(node)].push_back(graph.nodes[node].name);
    for (const auto& [resource, offset] : graph.nodes[node].reservations) {
      ++used[resource][(cycle + offset) % schedule.interval];
    }
  }
  for (size_t resource = 0; resource < used.size(); ++resource) {
    if (std::ranges::max(used[resource]) == 0) continue;
    const auto& [name, units] = graph.resources[resource];
    rows[0].push_back({name});
    for (int row = 0; row < schedule.interval; ++row) {
      rows[1 + row].push_back({std::to_string(used[resource][row]) + "/" + std::to_string(units)});
    }
  }
  return "interval " + std::to_string(schedule.interval) + ", " + std::to_string(stages) +
         (stages == 1 ? " stage\n" : " stages\n") + render(rows);
}

}  // namespace longwave::schedule
